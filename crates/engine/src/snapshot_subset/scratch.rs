//! Bytes that move from memory to a file without a name once they are many.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_mask::Keyring;

const IN_MEMORY: u64 = if cfg!(test) { 1 << 10 } else { 8 << 20 };
const CONTEXT: &str = "subset";

/// It must not be given a raw value.
#[derive(Default)]
pub struct Scratch {
    memory: Vec<u8>,
    file: Option<File>,
    length: u64,
}

impl Scratch {
    pub fn zeroed(length: u64) -> Result<Self> {
        let mut scratch = Self::default();
        scratch.grow(length)?;
        scratch.file.iter().try_for_each(|file| file.set_len(length)).map_err(failed)?;
        Ok(scratch)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    fn grow(&mut self, length: u64) -> Result<()> {
        self.length = length;
        if length <= IN_MEMORY {
            self.memory.resize(length as usize, 0);
        } else if self.file.is_none() {
            let file = self.file.insert(tempfile::tempfile().map_err(failed)?);
            file.write_all_at(&std::mem::take(&mut self.memory), 0).map_err(failed)?;
        }
        Ok(())
    }

    /// Gives their offset.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let offset = self.length;
        self.grow(offset + bytes.len() as u64)?;
        self.write(offset, bytes).map(|()| offset)
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        match &self.file {
            Some(file) => file.write_all_at(bytes, offset).map_err(failed)?,
            None => self.memory[offset as usize..][..bytes.len()].copy_from_slice(bytes),
        }
        Ok(())
    }

    pub fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match &self.file {
            Some(file) => file.read_exact_at(bytes, offset).map_err(failed)?,
            None => bytes.copy_from_slice(&self.memory[offset as usize..][..bytes.len()]),
        }
        Ok(())
    }

    pub fn read<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(offset, &mut bytes).map(|()| bytes)
    }
}

/// Scratch space for raw values, which it encrypts.
pub struct SealedParts {
    scratch: Scratch,
    keyring: Keyring,
}

/// Where one part is.
#[derive(Clone, Copy)]
pub struct Sealed {
    offset: u64,
    length: usize,
}

impl From<Sealed> for [u64; 2] {
    fn from(Sealed { offset, length }: Sealed) -> Self {
        [offset, length as u64]
    }
}

impl From<[u64; 2]> for Sealed {
    fn from([offset, length]: [u64; 2]) -> Self {
        Self { offset, length: length as usize }
    }
}

impl SealedParts {
    pub fn new(keyring: &Keyring) -> Self {
        Self { scratch: Scratch::default(), keyring: keyring.clone() }
    }

    pub fn add(&mut self, bytes: Vec<u8>) -> Result<Sealed> {
        let sealed = self.keyring.seal_bytes(bytes, CONTEXT);
        let sealed = sealed.ok_or_else(|| failed(io::Error::other("the system has no random bytes")))?;
        Ok(Sealed { offset: self.scratch.append(&sealed)?, length: sealed.len() })
    }

    pub fn open<T>(&self, part: Sealed, parse: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        let mut sealed = vec![0; part.length];
        self.scratch.read_into(part.offset, &mut sealed)?;
        let parsed = self.keyring.open_bytes(&mut sealed, CONTEXT).and_then(parse);
        parsed.ok_or_else(|| failed(io::Error::new(io::ErrorKind::InvalidData, "they were damaged")))
    }
}

fn failed(error: io::Error) -> Diagnostic {
    Diagnostic::io(Code::StateUnusable, "keep a subset's keys in", &tempfile::env::temp_dir(), &error)
        .with_remedy("set TMPDIR to a folder that this user may write to, on a disk with room")
}
