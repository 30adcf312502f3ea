//! Why a table cannot be streamed as it is, and what would fix that.

use walmask_core::event::{Identity, RelationKind, Table, TableName, quote_identifier};

pub struct LeftOut {
    pub name: TableName,
    pub reason: String,
    /// Statements that would let it in.
    pub fixes: Vec<String>,
}

pub fn left_out(table: &Table, role: &str) -> Option<LeftOut> {
    let (name, role) = (table.name.sql(), quote_identifier(role));
    let (mut reasons, mut fixes) = (Vec::new(), Vec::new());
    if table.from_extension && table.kind == RelationKind::Table {
        reasons.push("it belongs to an extension");
    }
    if !table.logged {
        reasons.push("it is unlogged");
        fixes.push(format!("ALTER TABLE {name} SET LOGGED;"));
    }
    let is_generated = |name: &String| table.column(name).is_some_and(|column| column.generated);
    if matches!(&table.identity, Identity::Key(key) if key.iter().any(is_generated)) {
        reasons.push("its key has a generated column, which never leaves");
        let members =
            table.leaves.iter().filter(|leaf| leaf.oid != table.oid).map(|leaf| (&leaf.name, &leaf.identity));
        let members = [(&table.name, &table.identity)].into_iter().chain(members);
        let lacking = members.filter(|(_, identity)| **identity != Identity::Full);
        fixes.extend(lacking.map(|(name, _)| name.full_identity_statement()));
    }
    if !table.reachable {
        reasons.push("this role may not use its schema");
        fixes.push(format!("GRANT USAGE ON SCHEMA {} TO {role};", quote_identifier(&table.name.schema)));
    }
    if table.columns.iter().any(|column| !column.readable && !column.generated) {
        reasons.push("this role may not read it");
        fixes.push(format!("GRANT SELECT ON {name} TO {role};"));
    }
    if table.row_security {
        reasons.push("row-level security hides rows from this role");
        fixes.push(format!("ALTER ROLE {role} BYPASSRLS;"));
    }
    (!reasons.is_empty()).then(|| LeftOut { name: table.name.clone(), reason: reasons.join("; "), fixes })
}
