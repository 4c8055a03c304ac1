//! The machine's own name configuration.

use std::fs::read_to_string;
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const FRESH_FOR: Duration = Duration::from_secs(1);

/// The words of a file's lines, read again at most once a second however many refusals there are.
struct Cached(&'static str, Mutex<Option<(Instant, Vec<Vec<String>>)>>);

impl Cached {
    fn with<T>(&self, read: impl FnOnce(&[Vec<String>]) -> T) -> T {
        let mut cached = self.1.lock();
        cached.take_if(|(loaded, _)| loaded.elapsed() > FRESH_FOR);
        let words = |line: &str| {
            line.split('#').next().unwrap_or_default().split_whitespace().map(str::to_lowercase).collect()
        };
        read(
            &cached
                .get_or_insert_with(|| {
                    (Instant::now(), read_to_string(self.0).unwrap_or_default().lines().map(words).collect())
                })
                .1,
        )
    }
}

static HOSTS: LazyLock<Cached> = LazyLock::new(|| Cached("/etc/hosts", Mutex::default()));
static RESOLVER: LazyLock<Cached> = LazyLock::new(|| Cached("/etc/resolv.conf", Mutex::default()));

/// The name that a program must have found in /etc/hosts, where only one has this address.
pub fn name_of(address: IpAddr) -> Option<String> {
    if address.is_loopback() {
        return None;
    }
    HOSTS.with(|lines| {
        let mut names = lines
            .iter()
            .filter(|words| words.first().is_some_and(|first| first.parse() == Ok(address)))
            .flat_map(|words| &words[1..]);
        names.next().filter(|_| names.next().is_none()).cloned()
    })
}

/// The addresses that a program finds for `name` in /etc/hosts.
pub fn addresses_of(name: &str) -> Vec<IpAddr> {
    HOSTS.with(|lines| {
        let naming = lines.iter().filter(|words| words.iter().skip(1).any(|word| word == name));
        naming.filter_map(|words| words[0].parse().ok()).collect()
    })
}

pub fn name_servers() -> Vec<IpAddr> {
    RESOLVER.with(|lines| {
        let naming = lines.iter().filter(|words| words.first().is_some_and(|key| key == "nameserver"));
        naming.filter_map(|words| words.get(1)?.parse().ok()).collect()
    })
}

/// Whether this is only a resolver's further guess: a full name with a search domain after it.
pub fn is_search_guess(name: &str) -> bool {
    RESOLVER.with(|lines| {
        let searches = lines
            .iter()
            .filter(|words| words.first().is_some_and(|first| first == "search" || first == "domain"));
        let mut domains = searches.flat_map(|words| &words[1..]);
        domains.any(|domain| {
            name.strip_suffix(domain.trim_end_matches('.'))
                .and_then(|rest| rest.strip_suffix('.'))
                .is_some_and(|rest| rest.contains('.'))
        })
    })
}
