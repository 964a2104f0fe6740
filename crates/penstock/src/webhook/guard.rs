//! Which addresses the bus may send to. Without this, whoever can subscribe could make it call
//! any service on its own network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use penstock_core::api::{Error, Result};
use penstock_core::limits::quote;

const fn v4(octets: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix)
}

const fn v6([first, second]: [u16; 2], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

const SPECIAL_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // this host
    v4([10, 0, 0, 0], 8),       // private
    v4([100, 64, 0, 0], 10),    // carrier-grade NAT
    v4([127, 0, 0, 0], 8),      // loopback
    v4([168, 63, 129, 16], 32), // Azure's host agent
    v4([169, 254, 0, 0], 16),   // link-local, with most clouds' metadata services
    v4([172, 16, 0, 0], 12),    // private
    v4([192, 0, 0, 0], 24),     // protocol assignments
    v4([192, 0, 2, 0], 24),     // documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // private
    v4([198, 18, 0, 0], 15),    // benchmarking
    v4([198, 51, 100, 0], 24),  // documentation
    v4([203, 0, 113, 0], 24),   // documentation
    v4([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];
const GLOBAL_V6: Ipv6Net = v6([0x2000, 0], 3);
const SPECIAL_V6: [Ipv6Net; 3] = [
    v6([0x2001, 0], 23),     // protocol assignments, with Teredo
    v6([0x2001, 0xdb8], 32), // documentation
    v6([0x3fff, 0], 20),     // documentation
];
const NAT64: Ipv6Net = v6([0x64, 0xff9b], 96);
const SIX_TO_FOUR: Ipv6Net = v6([0x2002, 0], 16);

#[derive(Debug, Clone)]
pub(crate) struct TargetGuard {
    loopback: bool,
    ranges: Arc<[IpNet]>,
}

impl TargetGuard {
    /// Each range is in CIDR notation, or is one address.
    pub fn new(loopback: bool, ranges: &[String]) -> Result<Self> {
        let ranges = ranges.iter().map(|text| parse_range(text)).collect::<Result<_>>()?;
        Ok(Self { loopback, ranges })
    }

    /// Whether a connection to an address is allowed, and if not, why.
    pub(super) fn check(&self, address: IpAddr, tls: bool) -> Result<()> {
        let address = address.to_canonical();
        let problem = if self.ranges.iter().any(|range| range.contains(&address)) {
            return Ok(());
        } else if address.is_loopback() {
            (!self.loopback).then_some("is a loopback address")
        } else if is_public(address) {
            (!tls).then_some("is a public address, which needs https")
        } else {
            Some("is not a public address")
        };
        problem.map_or(Ok(()), |problem| {
            Err(Error::invalid(format!("{address} {problem}, and no --webhook-allow range has it")))
        })
    }
}

fn is_public(address: IpAddr) -> bool {
    // A gateway passes these on to the IPv4 address inside them.
    let inner = |bits: u128| is_public(Ipv4Addr::from_bits(bits as u32).into());
    match address {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => inner(address.to_bits()),
        IpAddr::V6(address) if SIX_TO_FOUR.contains(&address) => inner(address.to_bits() >> 80),
        IpAddr::V6(address) => {
            GLOBAL_V6.contains(&address) && !SPECIAL_V6.iter().any(|it| it.contains(&address))
        }
    }
}

fn parse_range(text: &str) -> Result<IpNet> {
    let trimmed = text.trim();
    let range = trimmed.parse().or_else(|_| trimmed.parse::<IpAddr>().map(IpNet::from));
    let range = range.map_err(|_| {
        Error::invalid(format!(
            "--webhook-allow: {} is not an address, or a range such as 10.0.0.0/8",
            quote(text)
        ))
    })?;
    // Addresses are judged in their IPv4 form, so a mapped range must be in that form too.
    Ok(match range.addr().to_canonical() {
        inner @ IpAddr::V4(_) if range.prefix_len() >= 96 => {
            IpNet::new_assert(inner, range.prefix_len() - 96)
        }
        _ => range,
    })
}
