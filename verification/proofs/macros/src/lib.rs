//! Stand-ins for Kani's attributes.

use proc_macro::{TokenStream, TokenTree};

/// Exports the harness as `proof_UNWIND_NAME`, which is how `run` finds it and its loop bound.
#[proc_macro_attribute]
pub fn proof(_: TokenStream, mut item: TokenStream) -> TokenStream {
    let name = after("fn", item.clone()).expect("a harness is a function");
    let bound = item.clone().into_iter().find_map(|token| match token {
        TokenTree::Group(attribute) => after("unwind", attribute.stream()),
        _ => None,
    });
    let bound = bound.map_or("1".into(), |bound| bound.to_string().replace(['(', ')'], ""));
    // SAFETY: nothing else in the module has a symbol that starts with `proof_`, and two harnesses
    // with one symbol do not compile.
    let export = format!(
        r#"const _: () = {{
            #[unsafe(export_name = "proof_{bound}_{name}")]
            extern "C" fn export() {{ {name}() }}
        }};"#
    );
    item.extend(export.parse::<TokenStream>().expect("the export is valid Rust"));
    item
}

/// Bounds the harness's loops. It must follow [`macro@proof`], which reads it.
#[proc_macro_attribute]
pub fn unwind(_: TokenStream, item: TokenStream) -> TokenStream {
    item
}

/// The token after the first `word`.
fn after(word: &str, tokens: TokenStream) -> Option<TokenTree> {
    let is_word = |token: &_| matches!(token, TokenTree::Ident(ident) if ident.to_string() == word);
    tokens.into_iter().skip_while(|token| !is_word(token)).nth(1)
}
