//! A port that stays a server's while the server is down. Another program could otherwise be given it, and would get
//! the server's clients.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// Linux hands out no port that is bound, yet lets a server listen beside a socket that does not.
pub struct ReservedPort {
    pub address: SocketAddr,
    _bound: Socket,
}

impl ReservedPort {
    pub fn new() -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        Ok(Self { address: socket.local_addr()?.as_socket().context("no address")?, _bound: socket })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::ReservedPort;

    #[test]
    fn its_server_comes_and_goes_and_nobody_else_is_given_it() {
        let reserved: Vec<_> = (0..100).map(|_| ReservedPort::new().unwrap()).collect();
        drop(TcpListener::bind(reserved[0].address).unwrap());
        assert!(TcpStream::connect(reserved[0].address).is_err());
        for _ in 0..5_000 {
            let given = crate::free_port(None).unwrap();
            assert!(reserved.iter().all(|port| port.address.port() != given));
        }
    }
}
