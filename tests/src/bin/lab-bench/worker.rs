//! The loops that run inside a sandbox. Each returns the seconds that one operation takes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use socket2::SockRef;

use crate::table::{quantile, wall_time};

const BATCHES: usize = 15;
const BATCH_TIME: Duration = Duration::from_millis(10);
const BLOCK: usize = 64 << 10;

pub fn run(job: &[String]) -> f64 {
    match job.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["open"] => {
            fs::write("plain.txt", "text").unwrap();
            each(|| drop(File::open("plain.txt").unwrap()))
        }
        ["create"] => each(|| File::create("new.txt").and_then(|_| fs::remove_file("new.txt")).unwrap()),
        ["read-write"] => {
            let file =
                File::options().read(true).write(true).create(true).truncate(true).open("plain.txt").unwrap();
            each(|| file.write_all_at(b"text", 0).and_then(|()| file.read_exact_at(&mut [0; 4], 0)).unwrap())
        }
        ["connect"] => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let address = listener.local_addr().unwrap();
            each(|| {
                let client = TcpStream::connect(address).unwrap();
                // With a reset, so that no port is left waiting.
                SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
                drop((listener.accept().unwrap().0, client).1);
            })
        }
        ["stream"] => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (mut server, mut block) = (listener.accept().unwrap().0, vec![0; BLOCK]);
            each(|| client.write_all(&block).and_then(|()| server.read_exact(&mut block)).unwrap())
        }
        ["spawn"] => each(|| assert!(Command::new("true").status().unwrap().success())),
        ["load-programs"] => {
            let start = Instant::now();
            let _loaded = taint_kernel::ebpf::programs::Programs::load("taint-agent-floor").unwrap();
            start.elapsed().as_secs_f64()
        }
        ["time", ref command @ ..] => {
            let mut timed = Command::new(command[0]);
            timed.args(&command[1..]);
            wall_time(timed).unwrap()
        }
        ["feed", payload, ref command @ ..] => {
            let payload = fs::read(payload).unwrap();
            each(|| feed(command, &payload).unwrap())
        }
        _ => panic!("unknown job {job:?}"),
    }
}

fn feed(command: &[&str], payload: &[u8]) -> io::Result<()> {
    let mut child =
        Command::new(command[0]).args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    // A command may have no use for it.
    let _ = child.stdin.take().unwrap().write_all(payload);
    assert!(child.wait()?.success());
    Ok(())
}

fn each(mut operation: impl FnMut()) -> f64 {
    // The session's own start-up is not what is being timed.
    thread::sleep(BATCH_TIME);
    let mut batch = |count: u32| {
        let start = Instant::now();
        (0..count).for_each(|_| operation());
        start.elapsed().as_secs_f64() / f64::from(count)
    };
    batch(1);
    let count = (BATCH_TIME.as_secs_f64() / batch(1)).clamp(1.0, 1e5) as u32;
    quantile((0..BATCHES).map(|_| batch(count)).collect(), 0.5)
}
