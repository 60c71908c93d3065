//! Writing to standard output.

use std::io::Write;

use anyhow::Result;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(output: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
