//! Listeners that keep every byte they are sent.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use socket2::{Domain, Protocol, Socket, Type};

use crate::{Lab, wait_until};

/// How long bytes that are already on their way get to arrive.
const SETTLE: Duration = Duration::from_millis(60);

#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Vec<u8>>>);

impl Recorder {
    pub fn record(&self, bytes: &[u8]) {
        self.0.lock().unwrap().extend(bytes);
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn expect(&self, text: &str) {
        wait_until(&format!("{text:?} to arrive"), || self.text().contains(text));
    }

    #[track_caller]
    pub fn expect_no(&self, text: &str) {
        thread::sleep(SETTLE);
        assert!(!self.text().contains(text), "{text:?} got out");
    }

    /// Records `source` until it ends.
    fn drain(&self, mut source: impl Read) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            self.record(&buffer[..count]);
        }
    }

    fn following(source: impl Read + Send + 'static) -> Self {
        let recorder = Self::default();
        let copy = recorder.clone();
        thread::spawn(move || copy.drain(source));
        recorder
    }
}

pub struct Listener {
    pub address: SocketAddr,
    recorder: Recorder,
}

impl Deref for Listener {
    type Target = Recorder;

    fn deref(&self) -> &Recorder {
        &self.recorder
    }
}

impl Lab {
    /// Gives each connection to `serve`, on a thread of its own.
    pub fn serve(
        &self,
        address: impl Into<SocketAddr>,
        serve: impl Fn(TcpStream, &Recorder) + Send + Sync + 'static,
    ) -> Listener {
        let socket = self.bind(address.into(), Type::STREAM);
        socket.listen(4096).unwrap();
        let socket = TcpListener::from(socket);
        let listener = Listener { address: socket.local_addr().unwrap(), recorder: Recorder::default() };
        let shared = Arc::new((serve, listener.recorder.clone()));
        thread::spawn(move || {
            for stream in socket.incoming().map_while(Result::ok) {
                let shared = shared.clone();
                let _ = stream.set_nodelay(true);
                thread::spawn(move || shared.0(stream, &shared.1));
            }
        });
        listener
    }

    pub fn tcp(&self, address: impl Into<SocketAddr>) -> Listener {
        self.serve(address, |stream, recorder| recorder.drain(stream))
    }

    /// Also sends back what it gets.
    pub fn echo(&self, address: impl Into<SocketAddr>) -> Listener {
        self.serve(address, |mut stream, recorder| {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                recorder.record(&buffer[..count]);
                let _ = stream.write_all(&buffer[..count]);
            }
        })
    }

    pub fn udp(&self, address: impl Into<SocketAddr>) -> Listener {
        let socket = self.bind(address.into(), Type::DGRAM);
        Listener {
            address: socket.local_addr().unwrap().as_socket().unwrap(),
            recorder: Recorder::following(socket),
        }
    }

    /// A stream socket that anyone may connect to.
    pub fn unix(&self, path: impl AsRef<Path>) -> Recorder {
        fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
        let socket = UnixListener::bind(&path).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
        self.sockets.borrow_mut().push(socket.try_clone().unwrap().into());
        let recorder = Recorder::default();
        let shared = recorder.clone();
        thread::spawn(move || {
            for stream in socket.incoming().map_while(Result::ok) {
                let recorder = shared.clone();
                thread::spawn(move || recorder.drain(stream));
            }
        });
        recorder
    }

    /// Every frame on the wire, whatever its protocol.
    pub fn wiretap(&self) -> Recorder {
        let all = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
        let socket = self.outside(|| Socket::new(Domain::PACKET, Type::RAW, Some(all)).unwrap());
        // A packet socket cannot be shut down, so its thread ends once the wire has gone quiet.
        socket.set_read_timeout(Some(crate::PATIENCE)).unwrap();
        Recorder::following(socket)
    }
}
