//! The benchmark's floor for a hook call, which links it statically. It takes the payload and asks the daemon
//! the cheapest thing that there is. Nothing is parsed or judged.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

fn main() -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let mut daemon = UnixStream::connect(std::env::var_os("TAINT_AGENT_SOCKET").unwrap_or_default())?;
    daemon.write_all(b"{\"v\":1,\"op\":\"describe\"}\n")?;
    let mut answer = String::new();
    BufReader::new(daemon).read_line(&mut answer)?;
    assert!(answer.starts_with(r#"{"ok""#), "{answer}");
    Ok(())
}
