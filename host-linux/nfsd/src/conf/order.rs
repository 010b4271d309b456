//! The order in which nfs-utils reads a folder, which is that of strverscmp(3).

use std::cmp::Ordering;

/// Digits compare as a number, but with a leading zero as a fraction: 00, 01, 010, 09, 0, 1, 9, 10.
pub fn by_version(left: &[u8], right: &[u8]) -> Ordering {
    let same = left.iter().zip(right).take_while(|(left, right)| left == right).count();
    let shared = left[..same].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let start = same - shared;
    let [left_number, right_number] = [left, right].map(|name| {
        let rest = &name[start..];
        &rest[..rest.iter().take_while(|byte| byte.is_ascii_digit()).count()]
    });
    let is_whole = |number: &[u8]| number.first().is_some_and(|digit| *digit != b'0');
    let only_zeros_shared = shared > 0 && left[start..same].iter().all(|digit| *digit == b'0');
    let by_number = if is_whole(left_number) && is_whole(right_number) {
        left_number.len().cmp(&right_number.len())
    } else if only_zeros_shared {
        (left_number.len() == shared).cmp(&(right_number.len() == shared))
    } else {
        Ordering::Equal
    };
    by_number.then_with(|| left.cmp(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_as_the_manual_says() {
        let names = ["000", "00", "01", "010", "09", "0", "1", "9", "9-b", "10", "a", "a2", "a10"];
        for (at, left) in names.iter().enumerate() {
            for (other, right) in names.iter().enumerate() {
                assert_eq!(
                    by_version(left.as_bytes(), right.as_bytes()),
                    at.cmp(&other),
                    "{left} {right}"
                );
            }
        }
    }
}
