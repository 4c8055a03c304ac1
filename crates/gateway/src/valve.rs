//! Lets a connection's bytes out only while its grant holds. The task that ends a connection may
//! get to run only after the label has been acknowledged.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;
use tokio::net::tcp::WriteHalf;
use tokio::task::block_in_place;

use crate::Caller;

pub struct Valve<'a> {
    server: WriteHalf<'a>,
    caller: &'a Caller,
    host: &'a str,
    /// How often the session's reach had narrowed when the grant was last seen to hold.
    checked: u64,
    pub sent: u64,
}

impl<'a> Valve<'a> {
    pub fn new(server: WriteHalf<'a>, caller: &'a Caller, host: &'a str, checked: u64) -> Self {
        Self { server, caller, host, checked, sent: 0 }
    }
}

impl AsyncWrite for Valve<'_> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (caller, now) = (self.caller, self.caller.session.times_narrowed());
        if now != self.checked && !block_in_place(|| caller.still_reaches(self.host)) {
            return Poll::Ready(Err(io::Error::other("the grant has ended")));
        }
        self.checked = now;
        let length = ready!(Pin::new(&mut self.server).poll_write(context, bytes))?;
        self.sent += length as u64;
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.server).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.server).poll_shutdown(context)
    }
}
