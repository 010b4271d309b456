//! The DSCP, by which a fabric chooses a packet's queue.

use nfsrdma_core::Error;
use std::str::FromStr;

/// A Differentiated Services Code Point: the top six bits of the IPv4 TOS or IPv6 traffic class.
///
/// As text it is a number from 0 to 63, or in either case one of the names `CS0` to `CS7`, `AF11` to
/// `AF43`, `EF`, `VA`, `LE` and `DF`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias("TOS", "traffic_class", "QoS"))]
pub struct Dscp(u8);

impl Dscp {
    /// The code point with this value, if that is at most 63.
    pub const fn new(value: u8) -> Option<Self> {
        if value < 64 { Some(Self(value)) } else { None }
    }

    /// Its value, from 0 to 63.
    pub const fn value(self) -> u8 {
        self.0
    }

    /// The whole byte. Its two ECN bits are left for the device to set.
    pub(crate) const fn traffic_class(self) -> u8 {
        self.0 << 2
    }
}

impl FromStr for Dscp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().to_ascii_uppercase();
        let value = match *text.as_bytes() {
            [b'C', b'S', class @ b'0'..=b'7'] => Some((class - b'0') * 8),
            [b'A', b'F', class @ b'1'..=b'4', drop @ b'1'..=b'3'] => {
                Some((class - b'0') * 8 + (drop - b'0') * 2)
            }
            [b'E', b'F'] => Some(46),
            [b'V', b'A'] => Some(44),
            [b'L', b'E'] => Some(1),
            [b'D', b'F'] | [b'B', b'E'] => Some(0),
            [b'0', b'X', ..] => u8::from_str_radix(&text[2..], 16).ok(),
            _ => text.parse().ok(),
        };
        value.and_then(Self::new).ok_or(Error::Invalid {
            field: "dscp",
            reason: "a number from 0 to 63, which is a TOS divided by 4, or a name such as AF31, \
                     CS3 or EF",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dscp_is_a_number_or_a_name_in_either_case() {
        let texts =
            ["0", " 63 ", "0x1a", "AF31", "af11", "Af43", "cs3", "CS7", "ef", "VA", "le", "DF"];
        let values = texts.map(|text| text.parse::<Dscp>().unwrap().value());
        assert_eq!(values, [0, 63, 26, 26, 10, 38, 24, 56, 46, 44, 1, 0]);
        for bad in ["", "64", "104", "256", "-1", "0x", "0x40", "AF14", "AF51", "CS8", "é", "2 6"]
        {
            assert!(bad.parse::<Dscp>().is_err(), "{bad}");
        }
    }
}
