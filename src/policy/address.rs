//! Which addresses may be dialled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// The kind of an address that is not public, after IANA's special-purpose registries.
pub fn special_kind(address: IpAddr) -> Option<&'static str> {
    match address {
        IpAddr::V4(address) => special_v4(address),
        IpAddr::V6(address) => embedded_v4(address).map_or_else(|| special_v6(address), special_v4),
    }
}

/// `Err` names the kind of address that was refused.
pub fn check(address: IpAddr, allowed: &[IpNet]) -> Result<(), &'static str> {
    let address = address.to_canonical();
    match special_kind(address) {
        Some(kind) if !allowed.iter().any(|network| network.contains(&address)) => Err(kind),
        _ => Ok(()),
    }
}

fn special_v4(address: Ipv4Addr) -> Option<&'static str> {
    Some(match address.octets() {
        [0, ..] => "unspecified",
        [127, ..] => "loopback",
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => "private",
        [100, 64..=127, ..] => "carrier-grade NAT",
        [169, 254, ..] => "link-local",
        // Public on paper, but on Azure it is the virtual machine's own host agent.
        [168, 63, 129, 16] => "cloud platform",
        [192, 0, 2, _] | [198, 51, 100, _] | [203, 0, 113, _] => "documentation",
        [224..=239, ..] => "multicast",
        [192, 0, 0, _] | [192, 88, 99, _] | [198, 18..=19, ..] | [240..=255, ..] => "reserved",
        _ => return None,
    })
}

fn special_v6(address: Ipv6Addr) -> Option<&'static str> {
    Some(match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0] => "unspecified",
        [0, 0, 0, 0, 0, 0, 0, 1] => "loopback",
        [0xfc00..=0xfdff, ..] => "private",
        [0xfe80..=0xfebf, ..] => "link-local",
        [0xff00..=0xffff, ..] => "multicast",
        [0x2001, 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => "documentation",
        [0x2001, 0..=0x1ff, ..] => "reserved",
        [0x2000..=0x3fff, ..] => return None,
        _ => "reserved",
    })
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_its_kind() {
        for (kind, addresses) in [
            (
                None,
                "1.1.1.1 172.15.255.255 172.32.0.0 100.63.0.1 100.128.0.1 223.255.255.255 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101",
            ),
            (Some("unspecified"), "0.0.0.0 0.1.2.3 ::"),
            (Some("loopback"), "127.0.0.1 127.255.255.254 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::"),
            (Some("private"), "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 fd00:ec2::254 2002:a00:1::1"),
            (Some("carrier-grade NAT"), "100.64.0.0 100.100.100.200"),
            (Some("link-local"), "169.254.169.254 fe80::1 ::ffff:169.254.169.254"),
            (Some("cloud platform"), "168.63.129.16"),
            (Some("documentation"), "192.0.2.1 198.51.100.1 203.0.113.1 2001:db8::1 3fff::1"),
            (Some("multicast"), "224.0.0.1 ff02::1"),
            (
                Some("reserved"),
                "192.0.0.192 198.18.0.1 255.255.255.255 2001::1 ::127.0.0.1 64:ff9b:1::1 fec0::1 100::1",
            ),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(special_kind(address.parse().unwrap()), kind, "{address}");
            }
        }
    }

    #[test]
    fn an_allowed_network_opens_only_itself() {
        let allowed = ["10.1.0.0/16".parse().unwrap()];
        let check = |address: &str| check(address.parse().unwrap(), &allowed);
        assert_eq!([check("10.1.2.3"), check("::ffff:10.1.2.3")], [Ok(()); 2]);
        assert_eq!([check("10.2.0.1"), check("2002:a01:203::")], [Err("private"); 2]);
    }

    #[test]
    fn no_ipv6_spelling_hides_an_ipv4_address() {
        crate::checks::support::for_each_seed(5000, |random| {
            let address = Ipv4Addr::from(random.u32(..));
            let bits = u128::from(address.to_bits());
            for spelling in
                [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80 | u128::from(random.u64(..))]
            {
                assert_eq!(special_kind(Ipv6Addr::from(spelling).into()), special_kind(address.into()));
            }
        });
    }
}
