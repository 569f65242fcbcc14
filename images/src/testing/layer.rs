//! Builds tar archives with any paths at all, including those that a careful builder refuses.

use tar::{Builder, EntryType, Header};

pub struct TestLayer {
    builder: Builder<Vec<u8>>,
    owner: u64,
}

impl Default for TestLayer {
    fn default() -> TestLayer {
        TestLayer { builder: Builder::new(Vec::new()), owner: 0 }
    }
}

impl TestLayer {
    /// The modification time of every entry.
    pub const MTIME: i64 = 1_700_000_000;

    /// Sets the user and group of the entries that follow.
    pub fn owner(self, owner: u32) -> TestLayer {
        TestLayer { owner: owner.into(), ..self }
    }

    /// Adds PAX records for the next entry, whose path must be short.
    pub fn records(mut self, records: &[(&str, &[u8])]) -> TestLayer {
        self.builder.append_pax_extensions(records.iter().copied()).expect("writing to memory");
        self
    }

    pub fn file(self, path: &str, mode: u32, content: impl AsRef<[u8]>) -> TestLayer {
        self.entry(EntryType::Regular, path, mode, "", content.as_ref())
    }

    pub fn folder(self, path: &str, mode: u32) -> TestLayer {
        self.entry(EntryType::Directory, path, mode, "", &[])
    }

    pub fn symlink(self, path: &str, target: &str) -> TestLayer {
        self.entry(EntryType::Symlink, path, 0o777, target, &[])
    }

    pub fn hard_link(self, path: &str, target: &str) -> TestLayer {
        self.entry(EntryType::Link, path, 0o777, target, &[])
    }

    /// Adds an entry of the type with this letter in the tar format.
    pub fn special(self, path: &str, letter: u8) -> TestLayer {
        self.entry(EntryType::new(letter), path, 0o644, "", &[])
    }

    fn entry(mut self, kind: EntryType, path: &str, mode: u32, target: &str, content: &[u8]) -> TestLayer {
        let mut header = Header::new_ustar();
        let fields = header.as_old_mut();
        let mut long = Vec::new();
        for (key, text, field) in [("path", path, &mut fields.name), ("linkpath", target, &mut fields.linkname)] {
            match field.get_mut(..text.len()) {
                Some(field) => field.copy_from_slice(text.as_bytes()),
                None => long.push((key, text.as_bytes())),
            }
        }
        self = self.records(&long);
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(self.owner);
        header.set_gid(self.owner);
        header.set_mtime(TestLayer::MTIME.cast_unsigned());
        header.set_size(content.len() as u64);
        header.set_cksum();
        self.builder.append(&header, content).expect("writing to memory");
        self
    }

    pub fn tar(self) -> Vec<u8> {
        self.builder.into_inner().expect("writing to memory")
    }
}
