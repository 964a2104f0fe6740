//! The input: a file, which can be read twice, or a pipe, which cannot.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use indicatif::ProgressBar;

use crate::failure::{Failure, Outcome};
use crate::output;

pub struct Source {
    name: String,
    file: File,
    /// For a regular file, the bytes that both passes read, whatever is appended meanwhile.
    extent: Option<Range<u64>>,
}

impl Source {
    /// Opens a path, or stdin for none or `-`.
    pub fn open(path: Option<&Path>) -> Outcome<Self> {
        let (name, file) = match path.filter(|path| *path != Path::new("-")) {
            Some(path) => (path.display().to_string(), File::open(path)),
            None => ("stdin".to_owned(), stdin_as_file()),
        };
        let failure = |error| Failure::new(error).at(format_args!("cannot read {name}"));
        let mut file = file.map_err(failure)?;
        let extent = extent_of(&mut file).map_err(failure)?;
        if file.is_terminal() {
            output::status("Type a JSON message on each line; Ctrl-D ends.");
        }
        Ok(Self { name, file, extent })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A reader for checking a regular file, and the bar that follows it.
    pub fn first_pass(&mut self) -> Option<(impl Read, ProgressBar)> {
        let size = self.extent.as_ref().map(|extent| extent.end - extent.start)?;
        let bar = output::progress(Some(size), "Checking   {wide_bar} {bytes}/{total_bytes}");
        Some((bar.wrap_read((&self.file).take(size)), bar))
    }

    pub fn into_reader(mut self) -> Outcome<io::Take<File>> {
        let Some(Range { start, end }) = self.extent else { return Ok(self.file.take(u64::MAX)) };
        self.file
            .seek(SeekFrom::Start(start))
            .map_err(|error| Failure::new(error).at(&self.name))?;
        Ok(self.file.take(end - start))
    }
}

fn extent_of(file: &mut File) -> io::Result<Option<Range<u64>>> {
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    // Files under /proc claim to be empty.
    if !metadata.is_file() || metadata.len() == 0 {
        return Ok(None);
    }
    Ok(Some(file.stream_position()?.min(metadata.len())..metadata.len()))
}

/// With this, `< orders.json` is checked first like any other file.
fn stdin_as_file() -> io::Result<File> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned();
    handle.map(File::from)
}
