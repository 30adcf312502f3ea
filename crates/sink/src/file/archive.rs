//! The finished files of a sink, and the manifest that commits them.

use std::collections::BTreeSet;
use std::io;

use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::moment::now_micros;
use walmask_core::stored;
use walmask_core::stored::Stored;
use walmask_io::failpoint::{self, Point};

use super::index::{self, Entries, Entry, IndexPart, Notes};
use super::layout::{self, MANIFEST};
use super::manifest::{CommittedFile, Manifest};
use super::spool::{Spool, Spooled};
use super::store::{self, Store};
use crate::format_settings::FormatSettings;
use crate::settings::{FileSettings, TableFormat};
use crate::table_list::SavedList;
use crate::{SinkCheckpoint, SinkContext};

pub struct Archive {
    /// With the whole checkpoint.
    pub manifest: Manifest,
    tables: SavedList,
    /// `None` until it is needed.
    index: Option<Entries>,
    store: Box<dyn Store>,
    settings: FileSettings,
    /// That of the files which it is to commit.
    format: FormatSettings,
}

pub struct FinishedFile {
    pub number: u64,
    /// The folder that it is directly in.
    pub place: String,
    pub name: String,
}

impl Archive {
    /// Only looks. Where there is no manifest yet, it has an empty one.
    pub fn read(settings: &FileSettings) -> Result<Self> {
        let mut archive = Self::unread(settings)?;
        archive.manifest = archive.load_manifest()?.unwrap_or_default();
        Ok(archive)
    }

    /// Also finds what would keep it from being taken over.
    pub fn check(settings: &FileSettings, context: SinkContext<'_>) -> Result<Self> {
        let mut archive = Self::unread(settings)?;
        archive.with_store(|store| store.check())?;
        archive.load_own_manifest(context).map(|()| archive)
    }

    /// Keeps other writers out, and finishes what a crash left half done.
    pub fn take_over(settings: &FileSettings, context: SinkContext<'_>) -> Result<Self> {
        let mut archive = Self::unread(settings)?;
        archive.with_store(|store| store.lock())?;
        archive.load_own_manifest(context)?;
        if archive.manifest.next_file == 0 {
            // New files must sort after any that were written under a manifest that has since been deleted.
            archive.manifest.next_file = 1;
            for folder in archive.with_store(|store| store.folders(""))?.iter().filter(|it| it.contains('.'))
            {
                archive.number_after(folder)?;
            }
        }
        // Found before a bucket is taken over, so that none is the list of a later writer.
        let mut lists = archive.hidden_files()?;
        let own = archive.tables.name.as_deref().map(layout::table_list);
        lists.retain(|name| name.starts_with(layout::TABLE_LIST) && Some(name) != own.as_ref());
        if settings.is_remote() {
            archive.manifest.writer = Some(unique_name()?);
            archive.save_manifest()?;
        }
        archive.publish()?;
        archive.discard(&Vec::from_iter(lists))?;
        archive.sweep().map(|()| archive)
    }

    fn unread(settings: &FileSettings) -> Result<Self> {
        Ok(Self {
            manifest: Manifest::default(),
            tables: SavedList::default(),
            index: None,
            store: store::open(settings)?,
            settings: settings.clone(),
            format: FormatSettings::of_files(settings),
        })
    }

    fn load_manifest(&mut self) -> Result<Option<Manifest>> {
        let mut missing = None;
        loop {
            let Some(mut manifest) = self.load::<Manifest>(MANIFEST)? else { return Ok(None) };
            let Some(name) = manifest.table_list.clone() else { return Ok(Some(manifest)) };
            let file = layout::table_list(&name);
            if let Some(list) = self.load(&file)? {
                self.tables = SavedList::join(name, list, &mut manifest.checkpoint);
                return Ok(Some(manifest));
            }
            // A writer may have just replaced it.
            if missing.replace(name.clone()) == Some(name) {
                return Err(self.unreadable(&file, &io::ErrorKind::NotFound.into()));
            }
        }
    }

    fn load_own_manifest(&mut self, context: SinkContext<'_>) -> Result<()> {
        let (database, slot) = (context.database.to_owned(), context.slot.to_owned());
        self.manifest = self.load_manifest()?.unwrap_or(Manifest { database, slot, ..Manifest::default() });
        let Manifest { database, slot, .. } = &self.manifest;
        if database == context.database && slot == context.slot {
            return Ok(());
        }
        Err(Diagnostic::error(
            Code::SinkInUse,
            format!("{} is written from slot {slot} of database {database}", self.settings.path.display()),
            "give this sink a folder of its own, or delete the .walmask folder there to take it over",
        ))
    }

    fn with_store<T>(&mut self, work: impl FnOnce(&mut dyn Store) -> io::Result<T>) -> Result<T> {
        work(&mut *self.store).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Diagnostic::error(
                Code::SinkInUse,
                format!("another sink is writing to {}", self.settings.path.display()),
                "stop the other walmask, or give this sink another path",
            ),
            _ => self.store.diagnose(&error),
        })
    }

    /// Reads a hidden file.
    pub fn load<T: Stored>(&mut self, name: &str) -> Result<Option<T>> {
        let bytes = self.with_store(|store| store.read_hidden(name))?;
        bytes.map(|bytes| stored::decode(&bytes)).transpose().map_err(|error| self.unreadable(name, &error))
    }

    fn unreadable(&self, name: &str, error: &io::Error) -> Diagnostic {
        Diagnostic::io(Code::SinkFailed, &format!("read {name} in"), &self.settings.path, error)
            .with_remedy(format!("restore it, or delete {MANIFEST} to have every table copied afresh"))
    }

    pub fn save<T: Stored>(&mut self, name: &str, content: &T) -> Result<()> {
        self.with_store(|store| store.save_hidden(name, &stored::encode(content)?))
    }

    fn save_manifest(&mut self) -> Result<()> {
        let (mut tables, replaced) = (std::mem::take(&mut self.tables), self.manifest.table_list.clone());
        let whole = std::mem::take(&mut self.manifest.checkpoint);
        let saved =
            tables.split(&whole, |name, list| self.save(&layout::table_list(name), list)).and_then(|part| {
                (self.manifest.checkpoint, self.manifest.table_list) = (part, tables.name.clone());
                let bytes = stored::encode(&self.manifest);
                self.with_store(|store| store.save_hidden(MANIFEST, &bytes?))
            });
        (self.tables, self.manifest.checkpoint) = (tables, whole);
        saved?;
        let replaced = replaced.filter(|name| Some(name) != self.tables.name.as_ref());
        replaced.iter().try_for_each(|name| self.discard(&[layout::table_list(name)]))
    }

    pub fn index(&mut self) -> Result<&mut Entries> {
        if self.index.is_none() {
            let mut entries = Entries::new();
            for name in self.hidden_files()?.iter().filter(|name| layout::is_index(name)) {
                let Some(bytes) = self.with_store(|store| store.read_hidden(name))? else { continue };
                let part: IndexPart = stored::decode(&bytes).map_err(|error| {
                    self.unreadable(name, &error).with_remedy("restore it, or delete it, after which `walmask views` names the tables to copy afresh")
                })?;
                entries.extend(part.tables);
            }
            self.index = Some(entries);
        }
        Ok(self.index.get_or_insert_default())
    }

    /// Comes before the commit's files are in place, so that no view reads a file that it does not expect.
    fn save_index(&mut self) -> Result<()> {
        let mut parts = BTreeSet::new();
        for (key, entry) in self.manifest.index_changes.clone() {
            let (index, entry) = (self.index()?, Some(entry).filter(|it| *it != Entry::default()));
            let before = match &entry {
                Some(entry) => index.insert(key.clone(), entry.clone()),
                None => index.remove(&key),
            };
            if before != entry {
                parts.insert(index::part_of(&key));
            }
        }
        for name in parts {
            let own = self.index()?.iter().filter(|(key, _)| index::part_of(key) == name);
            let part = IndexPart { tables: own.map(|(key, entry)| (key.clone(), entry.clone())).collect() };
            // On one line, which is what Spark reads as a row.
            self.with_store(|store| store.save_hidden(&name, &stored::encode_line(&part)?))?;
        }
        Ok(())
    }

    fn index_changes(
        &mut self,
        files: &[Spooled],
        notes: Notes,
        checkpoint: &SinkCheckpoint,
    ) -> Result<Entries> {
        if self.settings.obstacle_to_views().is_some() {
            // Views from before the settings changed must not go on.
            let parts: BTreeSet<_> =
                std::mem::take(self.index()?).keys().map(|key| index::part_of(key)).collect();
            parts.into_iter().try_for_each(|name| self.discard(&[name]))?;
            return Ok(Entries::new());
        }
        let commit = index::Commit {
            emptied: if notes.delivered.is_some() { self.emptied_tables()? } else { BTreeSet::new() },
            notes,
            files: files.iter().map(|file| (&*file.folder, file.label.as_ref())).collect(),
            first_file: self.manifest.next_file,
            checkpoint,
            stamp: unique_name()?,
            is_csv: matches!(self.settings.table_format, Some(TableFormat::Csv(_))),
            is_new_format: self.manifest.format.as_ref() != Some(&self.format),
        };
        Ok(commit.changes(self.index()?))
    }

    /// The keys of the tables that are left out and have no files.
    fn emptied_tables(&mut self) -> Result<BTreeSet<String>> {
        let left_out = self
            .index()?
            .values()
            .filter(|it| it.is_left_out && (it.current.is_some() || it.loading.is_some()));
        let mut emptied = BTreeSet::new();
        for folder in left_out.map(|it| layout::table_folder(&it.table)).collect::<Vec<_>>() {
            emptied.extend(self.last_file(&folder)?.is_none().then(|| index::key_of(&folder)));
        }
        Ok(emptied)
    }

    pub fn spool(&mut self, settings: &FileSettings) -> Result<Spool> {
        Spool::new(self.with_store(|store| Ok(store.temp_folder()?.to_owned()))?, settings)
    }

    pub fn hidden_files(&mut self) -> Result<BTreeSet<String>> {
        self.with_store(|store| Ok(store.list_hidden()?.into_iter().collect()))
    }

    pub fn check_folder(&mut self, folder: &str) -> Result<()> {
        self.with_store(|store| store.check_folder(folder))
    }

    /// A table's folder, and then its dates' folders, the newest first.
    fn with_dates(&mut self, folder: &str) -> Result<Vec<String>> {
        let mut dates = self.folders_in(folder)?;
        dates.retain(|name| layout::is_date_folder(name));
        dates.sort_unstable();
        Ok([folder.to_owned()]
            .into_iter()
            .chain(dates.iter().rev().map(|date| format!("{folder}/{date}")))
            .collect())
    }

    /// The numbers and names of the finished files directly in a folder.
    fn numbered(&mut self, folder: &str) -> Result<Vec<(u64, String)>> {
        let names = self.with_store(|store| store.list(folder))?;
        Ok(names.into_iter().filter_map(|name| Some((layout::number_of(&name)?, name))).collect())
    }

    /// The numbers of a table's finished files.
    pub fn numbers(&mut self, folder: &str) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for place in self.with_dates(folder)? {
            numbers.extend(self.numbered(&place)?.iter().map(|(number, _)| number));
        }
        Ok(numbers)
    }

    /// A table's last finished file.
    pub fn last_file(&mut self, folder: &str) -> Result<Option<FinishedFile>> {
        let last_in = |archive: &mut Self, place: &str| {
            let last = archive.numbered(place)?.into_iter().max();
            Ok(last.map(|(number, name)| FinishedFile { number, name, place: place.to_owned() }))
        };
        if let found @ Some(_) = last_in(self, folder)? {
            return Ok(found);
        }
        self.with_dates(folder)?[1..].iter().find_map(|place| last_in(self, place).transpose()).transpose()
    }

    pub fn folders_in(&mut self, parent: &str) -> Result<Vec<String>> {
        self.with_store(|store| store.folders(parent))
    }

    /// Each table's folder that has finished files, with the last.
    pub fn last_files(&mut self) -> Result<Vec<(String, FinishedFile)>> {
        let mut found = Vec::new();
        for folder in self.folders_in("")?.into_iter().filter(|it| it.contains('.')) {
            found.extend(self.last_file(&folder)?.map(|file| (folder, file)));
        }
        Ok(found)
    }

    pub fn read_start(&mut self, folder: &str, name: &str, bytes: u64) -> Result<Vec<u8>> {
        self.with_store(|store| store.read_start(folder, name, bytes))
    }

    /// Has new files sort after those in a folder, whoever wrote them. Tells whether there are any.
    pub fn number_after(&mut self, folder: &str) -> Result<bool> {
        let last = self.last_file(folder)?.map(|file| file.number);
        self.manifest.next_file = self.manifest.next_file.max(last.unwrap_or(0).saturating_add(1));
        Ok(last.is_some())
    }

    /// Makes whole files durable. They stay hidden.
    pub fn stage(&mut self, files: &[Spooled]) -> Result<()> {
        if !files.is_empty() {
            self.with_store(|store| store.stage(&files.iter().map(|file| &*file.name).collect::<Vec<_>>()))?;
            failpoint::reach(Point::SpoolSynced);
        }
        Ok(())
    }

    /// Numbers staged files and puts them in place. In the `replaced` folders, the earlier ones go.
    pub fn commit(
        &mut self,
        (files, notes): (Vec<Spooled>, Notes),
        replaced: Vec<String>,
        checkpoint: SinkCheckpoint,
    ) -> Result<()> {
        self.manifest.index_changes = self.index_changes(&files, notes, &checkpoint)?;
        let manifest = &mut self.manifest;
        let date = manifest.date_folder.take().max(Some(layout::date_folder(now_micros())));
        manifest.date_folder = date.filter(|_| self.settings.has_date_folders);
        let date = manifest.date_folder.as_ref().map(|date| format!("/{date}")).unwrap_or_default();
        manifest.files = (files.into_iter().zip(manifest.next_file..))
            .map(|(file, number)| CommittedFile {
                number,
                folder: file.folder + &date,
                hidden: Some(file.name),
            })
            .collect();
        manifest.next_file += manifest.files.len() as u64;
        (manifest.replaced, manifest.checkpoint) = (replaced, checkpoint);
        manifest.format = Some(self.format.clone());
        self.save_manifest()?;
        self.publish()
    }

    /// Carries out the last commit, unless that was done before.
    fn publish(&mut self) -> Result<()> {
        self.save_index()?;
        let moves: Vec<_> = self.manifest.files.iter().map(CommittedFile::to_move).collect();
        self.with_store(|store| store.publish(&moves))?;
        let first = self.manifest.files.first().map_or(self.manifest.next_file, |file| file.number);
        let replaced = std::mem::take(&mut self.manifest.replaced);
        for folder in &replaced {
            for place in self.with_dates(folder)? {
                let old = self.numbered(&place)?.into_iter().filter(|(number, _)| *number < first);
                let names: Vec<_> = old.map(|(_, name)| name).collect();
                if !names.is_empty() {
                    self.with_store(|store| store.remove(&place, &names))?;
                }
            }
        }
        // Old files that someone puts back later must not go too.
        if replaced.is_empty() { Ok(()) } else { self.save_manifest() }
    }

    pub fn discard(&mut self, hidden: &[String]) -> Result<()> {
        self.with_store(|store| store.remove_hidden(hidden))
    }

    /// Removes what was never committed.
    pub fn sweep(&mut self) -> Result<()> {
        let unfinished = self.hidden_files()?.into_iter().filter(|name| name.ends_with(layout::UNFINISHED));
        self.discard(&unfinished.collect::<Vec<_>>())
    }
}
