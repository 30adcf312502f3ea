//! Follows each column back through a subject's versions, to the fields that held it.
//!
//! Within one table a column is its `attnum`, whatever it is called. A dump and restore gives the table another OID
//! and may give its columns other numbers, and across that a column is its name.

use walmask_core::event::{ColumnNumber, Oid};

use super::identifier::{identifier, unicode_identifier};
use super::version::{Field, Origin, Version};

#[derive(Clone)]
pub struct Column {
    /// Its name. A key's schema does not say which columns it holds, so there the former names follow.
    pub names: Vec<String>,
    /// Its table, and its number there.
    pub place: Option<(Oid, ColumnNumber)>,
    /// Its Protobuf number if that is free, and what is appended to its name if that is not.
    pub number: u32,
}

/// A field that held a column.
pub struct Sighting {
    /// The version's index, which is 0 for the latest.
    pub age: usize,
    pub field: usize,
    /// What the column was called then.
    pub column: String,
    /// Otherwise it may be another column with the same name or number, and its type must agree too.
    pub is_certain: bool,
}

/// A column's sightings, the latest first.
pub type Trail = Vec<Sighting>;

/// A column as its oldest sighting so far had it.
struct Probe {
    column: Column,
    trail: Trail,
    /// A later version gave its name to another column, so that name proves nothing in earlier ones.
    has_namesake: bool,
}

/// `versions` has the latest first.
pub fn trace(columns: &[Column], versions: &[&Version]) -> Vec<Trail> {
    let probe = |column: &Column| Probe { column: column.clone(), trail: Vec::new(), has_namesake: false };
    let mut probes: Vec<_> = columns.iter().map(probe).collect();
    for (age, version) in versions.iter().enumerate() {
        let named = by_name(&probes, version);
        let found = by_number(&probes, version, &named, age == 0);
        for ((probe, named), found) in probes.iter_mut().zip(named).zip(found) {
            let Some(index) = found else {
                probe.has_namesake |= named.is_some();
                continue;
            };
            let (field, column) = (&version.fields[index], &mut probe.column);
            let is_same_place = column.place.is_some() && place(version, field) == column.place;
            if named != found {
                column.names = vec![field.column_name().to_owned()];
            }
            column.place = place(version, field).or(column.place);
            let is_certain = is_same_place || age == 0 && named == found;
            probe.trail.push(Sighting { age, field: index, column: column.names[0].clone(), is_certain });
        }
    }
    probes.into_iter().map(|probe| probe.trail).collect()
}

fn place(version: &Version, field: &Field) -> Option<(Oid, ColumnNumber)> {
    if let Origin::Table(table) = version.origin { Some((table, field.attnum?)) } else { None }
}

/// Corrects what the names suggest, where the version's `attnum`s are those of the probes.
fn by_number(
    probes: &[Probe],
    version: &Version,
    named: &[Option<usize>],
    is_latest: bool,
) -> Vec<Option<usize>> {
    let attnum = |probe: &Probe| {
        let (table, attnum) = probe.column.place?;
        [Origin::SomeTable, Origin::Table(table)].contains(&version.origin).then_some(attnum)
    };
    let moves = probes
        .iter()
        .zip(named)
        .filter_map(|(probe, named)| attnum(probe).zip(version.fields[(*named)?].attnum));
    let mut moves: Vec<_> = moves.collect();
    moves.sort_unstable();
    let is_renumbered = is_restore(&moves);
    let attnum = |probe| attnum(probe).filter(|_| !is_renumbered);

    let numbered = probes.iter().zip(named).map(|(probe, named)| {
        let attnum = attnum(probe)?;
        let index = version.fields.iter().position(|field| field.attnum == Some(attnum))?;
        // A renamed column may have been withheld for a while. But after a restore that kept the OID, a new column
        // gets the number of one that was dropped from the table's end.
        let is_inner = moves.iter().any(|&(now, then)| now == then && now > attnum);
        (is_latest || is_inner || !probe.trail.is_empty() || *named == Some(index)).then_some(index)
    });
    let numbered: Vec<_> = numbered.collect();
    let either = probes.iter().zip(named).zip(&numbered).map(|((probe, named), own)| {
        let is_other = |index: usize| attnum(probe).is_some() && version.fields[index].attnum.is_some();
        own.or(named.filter(|&index| !probe.has_namesake && !is_other(index) && !numbered.contains(named)))
    });
    either.collect()
}

/// A restored table can happen to get its old OID. It shows in that the gaps of dropped columns have closed: each
/// column has moved down at least as far as the one before it. `moves` has each column's number now and then, in order.
fn is_restore(moves: &[(ColumnNumber, ColumnNumber)]) -> bool {
    let distances: Vec<_> = moves.iter().map(|&(now, then)| i32::from(then) - i32::from(now)).collect();
    distances.is_sorted() && distances.first() >= Some(&0) && distances.last() > Some(&0)
}

/// For each probe, the field that has its name.
fn by_name(probes: &[Probe], version: &Version) -> Vec<Option<usize>> {
    let mut pairs =
        Pairs { found: vec![None; probes.len()], free: version.fields.iter().map(Some).collect() };
    for depth in 0..probes.iter().map(|probe| probe.column.names.len()).max().unwrap_or(0) {
        let names =
            probes.iter().enumerate().filter_map(|(index, it)| Some((index, it.column.names.get(depth)?)));
        let names: Vec<_> = names.collect();
        for &(probe, name) in &names {
            pairs.join(probe, |field| field.column_name() == name);
        }
        if matches!(version.origin, Origin::Table(_)) {
            continue;
        }
        for &(probe, name) in &names {
            let spelling = unicode_identifier(name);
            pairs.join(probe, |field| field.name == spelling);
        }
        // Names that have one identifier, such as `имя` and `пол`, were told apart by a number: `___` and `____3`.
        let rest = names.iter().filter(|&&(probe, _)| pairs.found[probe].is_none());
        let rest: Vec<_> = rest.map(|&(probe, name)| (probe, name, identifier(name))).collect();
        for (first, _, stem) in rest.iter().filter(|(_, name, stem)| *name != stem) {
            let is_kin = |field: &Field| {
                let suffix = field.name.strip_prefix(stem).and_then(|rest| rest.strip_prefix('_'));
                field.name == *stem || suffix.is_some_and(|suffix| suffix.parse::<u32>().is_ok())
            };
            let kin = rest
                .iter()
                .filter(|(probe, name, own)| own == stem && *name != own && pairs.found[*probe].is_none());
            let kin: Vec<_> = kin.map(|(probe, ..)| *probe).collect();
            if kin.len() == pairs.free.iter().flatten().filter(|field| is_kin(field)).count() {
                kin.into_iter().for_each(|probe| pairs.join(probe, is_kin));
                continue;
            }
            for probe in kin {
                let numbered = format!("{stem}_{}", probes[probe].column.number);
                pairs.join(probe, |field| field.name == numbered);
            }
            pairs.join(*first, |field| field.name == *stem);
        }
    }
    pairs.found
}

struct Pairs<'a> {
    /// For each probe.
    found: Vec<Option<usize>>,
    /// The fields, with `None` for those that are taken.
    free: Vec<Option<&'a Field>>,
}

impl Pairs<'_> {
    /// Gives a probe that has no field the first free one that fits.
    fn join(&mut self, probe: usize, fits: impl Fn(&Field) -> bool) {
        if self.found[probe].is_none() {
            self.found[probe] = self.free.iter().position(|field| field.is_some_and(&fits));
            self.found[probe].inspect(|&index| self.free[index] = None);
        }
    }
}
