//! Reads the server name out of a TLS ClientHello. Nothing is decrypted.

use anyhow::{Result, bail, ensure};
use tls_parser::{
    TlsExtension, TlsMessage, TlsMessageHandshake, parse_tls_client_hello_extensions,
    parse_tls_message_handshake,
};
use tokio::io::{AsyncRead, AsyncReadExt};

pub const HANDSHAKE_RECORD: u8 = 22;
const LARGEST_HELLO: usize = 64 << 10;

/// Returns the bytes read, and the name unless there is none or more than one.
pub async fn read_hello(client: &mut (impl AsyncRead + Unpin)) -> Result<(Vec<u8>, Option<String>)> {
    let (mut records, mut handshake) = (Vec::new(), Vec::new());
    // A hello may be spread over any number of records.
    while handshake.first_chunk().is_none_or(|&[_, high, middle, low]| {
        handshake.len() < 4 + u32::from_be_bytes([0, high, middle, low]) as usize
    }) {
        let mut header = [0; 5];
        client.read_exact(&mut header).await?;
        ensure!(header[0] == HANDSHAKE_RECORD && records.len() < LARGEST_HELLO, "not a TLS hello");
        let mut fragment = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
        client.read_exact(&mut fragment).await?;
        records.extend(header.iter().chain(&fragment));
        handshake.extend(fragment);
    }
    Ok((records, server_name(&handshake)?))
}

fn server_name(handshake: &[u8]) -> Result<Option<String>> {
    let Ok((_, TlsMessage::Handshake(TlsMessageHandshake::ClientHello(hello)))) =
        parse_tls_message_handshake(handshake)
    else {
        bail!("not a TLS hello")
    };
    // What could not be parsed might hold a second name.
    let Ok(([], extensions)) = parse_tls_client_hello_extensions(hello.ext.unwrap_or_default()) else {
        bail!("malformed TLS extensions")
    };
    let mut names = extensions.iter().flat_map(|extension| match extension {
        TlsExtension::SNI(names) => names.as_slice(),
        _ => &[],
    });
    Ok(names
        .next()
        .filter(|_| names.next().is_none())
        .map(|(_, name)| super::normalise(&String::from_utf8_lossy(name))))
}
