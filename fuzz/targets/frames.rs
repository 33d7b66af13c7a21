//! Whatever a guest sends on the link, the host gets to the end of it, and no message outgrows its bytes.
#![no_main]

use std::io::Cursor;

use tokio::io::{AsyncRead, AsyncWrite, join, sink};
use yolo_fuzz::control::Control;
use yolo_fuzz::destination::Destination;
use yolo_fuzz::link::Acceptors;
use yolo_fuzz::message::{Reply, Request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        read_messages(join(bytes, sink()), bytes.len()).await;
        let mut host = Acceptors::new(join(Cursor::new(bytes.to_vec()), sink()));
        while let Ok(stream) = host.control.accept().await {
            read_messages(stream, bytes.len()).await;
        }
        while let Ok(mut stream) = host.gateway.accept().await {
            assert!(Destination::read(&mut stream).await.map_or(0, |read| read.host.len()) <= bytes.len());
        }
    });
});

async fn read_messages(stream: impl AsyncRead + AsyncWrite + Unpin, sent: usize) {
    let mut control = Control::<Request, Reply, _>::new(stream);
    while let Ok(reply) = control.receive().await {
        assert!(postcard::to_stdvec(&reply).unwrap().len() <= sent);
    }
}
