//! Whatever a client sends, the gateway and the server agree on which host it is for.

use proptest::collection::vec;
use proptest::prelude::*;
use taint_fuzz::{mutated, seeded};

use super::{http, tls};

const HTTP_TOKENS: &[&[u8]] = &[
    b"\r\n",
    b"\n",
    b"\r",
    b" ",
    b"\r\nHost: other.test",
    b"\r\nContent-Length: 3",
    b"\r\nTransfer-Encoding: chunked",
    b"ffffffffffffffffff",
];

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

/// Requests for `a.test`, whose bodies look like requests for another host.
fn requests() -> impl Strategy<Value = Vec<u8>> {
    let request = (0..3, any::<bool>()).prop_map(|(framing, is_disguised)| {
        let body = if is_disguised { "GET / HTTP/1.1\r\nHost: body.test\r\n\r\n" } else { "text" };
        let rest = match framing {
            0 => "\r\n".into(),
            1 => format!("Content-Length: {}\r\n\r\n{body}", body.len()),
            _ => format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len()),
        };
        format!("POST / HTTP/1.1\r\nHost: a.test\r\n{rest}")
    });
    vec(request, 1..4).prop_map(|requests| requests.concat().into_bytes())
}

/// The hosts that the gateway has checked, and the bytes that it has passed on.
async fn relay(mut client: &[u8]) -> (Vec<String>, Vec<u8>) {
    let (mut hosts, mut server) = (Vec::new(), Vec::new());
    while let Ok(Some(head)) = http::read_head(&mut client).await {
        hosts.push(head.host.clone());
        if http::forward(&head, &mut client, &mut server).await.is_err() {
            break;
        }
    }
    (hosts, server)
}

/// Every Host header that a lenient server would see: it takes bare line feeds, and prefers chunks.
fn hosts_at_server(mut stream: &[u8]) -> Vec<String> {
    let mut hosts = Vec::new();
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 256];
        let mut request = httparse::Request::new(&mut headers);
        let Ok(httparse::Status::Complete(length)) = request.parse(stream) else { return hosts };
        let values = |name: &str| {
            let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
            named.map(|header| String::from_utf8_lossy(header.value).trim().to_owned()).collect::<Vec<_>>()
        };
        hosts.extend(values("host"));
        stream = &stream[length..];
        let skip =
            |stream: &mut &[u8], count: u64| *stream = stream.get(count as usize..).unwrap_or_default();
        if values("transfer-encoding").is_empty() {
            skip(&mut stream, values("content-length").last().map_or(0, |length| length.parse().unwrap()));
            continue;
        }
        while let Ok(httparse::Status::Complete((line, size))) = httparse::parse_chunk_size(stream) {
            skip(&mut stream, size.saturating_add(line as u64 + 2));
            if size == 0 {
                break;
            }
        }
    }
}

fn with_length<const WIDTH: usize>(bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - WIDTH..], bytes].concat()
}

/// A ClientHello with one server-name extension for each name, in records of at most `size` bytes.
fn hello(names: &[String], size: usize) -> Vec<u8> {
    let extension = |name: &String| {
        let entry = [&[0][..], &with_length::<2>(name.as_bytes())].concat();
        [&[0, 0][..], &with_length::<2>(&with_length::<2>(&entry))].concat()
    };
    let extensions = with_length::<2>(&names.iter().flat_map(extension).collect::<Vec<_>>());
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &extensions].concat();
    let handshake = [&[1][..], &with_length::<3>(&body)].concat();
    handshake.chunks(size).flat_map(|part| [&[22, 3, 1][..], &with_length::<2>(part)].concat()).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn sound_requests_pass_unchanged(stream in requests()) {
        let (hosts, passed) = block_on(relay(&stream));
        prop_assert!(hosts.iter().all(|host| host == "a.test"));
        prop_assert_eq!(passed, stream);
    }

    #[test]
    fn the_server_sees_no_host_that_was_not_checked(stream in mutated(requests(), HTTP_TOKENS)) {
        let (checked, passed) = block_on(relay(&stream));
        let seen = hosts_at_server(&passed);
        prop_assert_eq!(seen.len(), checked.len());
        for (seen, checked) in seen.iter().zip(&checked) {
            prop_assert!(seen.to_ascii_lowercase().starts_with(checked), "{seen:?} is not {checked:?}");
        }
    }

    #[test]
    fn a_hello_has_a_name_only_if_it_has_just_one(names in vec("[a-z]{1,9}\\.test", 0..3), size in 1..200usize) {
        let sent = hello(&names, size);
        let (read, name) = block_on(tls::read_hello(&mut sent.as_slice())).unwrap();
        prop_assert_eq!(name.as_ref(), names.first().filter(|_| names.len() == 1));
        prop_assert_eq!(read, sent);
    }

    #[test]
    fn a_damaged_hello_with_two_names_does_not_pass_for_the_first(
        sent in mutated(Just(hello(&["a.test".into(), "other.test".into()], 200)), &[b"\0", b"\xff\xff"])
    ) {
        if let Ok((read, Some(name))) = block_on(tls::read_hello(&mut sent.as_slice())) {
            let second = b"\0\0\0\x0f\0\x0d\0\0\x0aother.test";
            let first = b"\0\x1f\0\0\0\x0b\0\x09\0\0\x06a.test";
            let is_intact = read.ends_with(&[&first[..], second].concat());
            prop_assert!(!is_intact && sent.starts_with(&read), "{name} was taken from {read:?}");
        }
    }
}
