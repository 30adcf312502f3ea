//! The owner role, under which the source's code is made and runs.
//!
//! Code in a session can undo `SET ROLE`, and can leave traps for the statements that follow. So a sink whose source has
//! code logs in as a role that owns the replica and has no other right. That role can log in only for the moment in
//! which the sink's own role has given it a password.

use std::collections::BTreeSet;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{TableName, quote_identifier};
use walmask_postgres::{Sql, quote_literal};

use super::backfill::digest;
use super::checkpoint_table::CheckpointTable;
use super::objects::{Object, Side, read_all};
use super::plan::ReplicaPlan;
use super::session::{blame_target, call, query};
use crate::settings::PostgresSettings;

const PREFIX: &str = "walmask_owner_";
const TURN: &str = "hashtextextended('walmask owner', 0)";

/// Whether role `r` is an owner role of this database. That goes by what it has there, so that it is still found after
/// the database has been renamed or cloned.
pub const IS_OWNER_HERE: &str = "starts_with(rolname, 'walmask_owner_') and exists (
    select from pg_shdepend where (refclassid, refobjid) = ('pg_authid'::regclass, r.oid)
      and dbid = (select oid from pg_database where datname = current_database()))";

/// Whether role `r` is the owner role of the session's.
pub const IS_OWN: &str =
    "exists (select from pg_auth_members where roleid = r.oid and pg_get_userbyid(member) = session_user)";

/// What of schemas `$1` and tables `$2` the sink's role cannot let the owner role use, or what would act otherwise under that role.
/// Each comes with its remedy.
const UNSHARABLE: &str = "
    select format('role %I lacks CREATE WITH GRANT OPTION on schema %I', session_user, nspname),
           format('on the target, run GRANT USAGE, CREATE ON SCHEMA %I TO %I WITH GRANT OPTION', nspname, session_user) from pg_namespace
    where nspname = any ($1) and not has_schema_privilege(oid, 'create with grant option') and not has_schema_privilege('public', oid, 'create')
    union all
    select format('table %s is not walmask''s, and %s', oid::regclass,
                  case when acts then 'has a trigger or row security' else format('role %I may not grant rights on it', session_user) end),
           case when acts then 'drop that from the table'
                else format('on the target, run GRANT ALL ON %s TO %I WITH GRANT OPTION', oid::regclass, session_user) end
    from pg_class c, lateral (select relrowsecurity or exists (select from pg_trigger where tgrelid = c.oid and not tgisinternal)) a(acts)
    where oid in (select to_regclass(name) from unnest($2::text[]) name) and (acts or not has_table_privilege(oid, 'insert with grant option'))
    union all
    select format('role %I may not grant rights on sequence %s', session_user, seqrelid::regclass),
           format('on the target, run GRANT ALL ON SEQUENCE %s TO %I WITH GRANT OPTION', seqrelid::regclass, session_user)
    from pg_sequence, lateral (select array(select to_regclass(name)::oid from unnest($2::text[]) name)) t(tables)
    where not has_sequence_privilege(seqrelid, 'update with grant option') and seqrelid in (
        select objid from pg_depend where classid = 'pg_class'::regclass and refobjid = any (tables)
        union select refobjid from pg_depend join pg_attrdef f on f.oid = objid where adrelid = any (tables))";

/// The statements that give role `$1` tables `$2` with their partitions, the sink's role's types and sequences named `$3`,
/// and the objects named `$5` that are newer than the replica. With `$4` it gets only what the sink's role owns, but of
/// any kind, and the tables in schema `walmask` too.
const HAND_OVER: &str = "
    with tables(oid) as (select coalesce(relid::oid, root) from (select to_regclass(name)::oid from unnest($2::text[]) name) named(root)
                         left join lateral pg_partition_tree(root) on true)
    select format('ALTER %s %s OWNER TO %I', noun, identity, $1::text) from (
        select 1, tableoid, oid, nspowner, 'SCHEMA' from pg_namespace where nspname <> 'walmask'
        union all select 2, tableoid, oid, relowner, 'TABLE' from pg_class c where relkind in ('r', 'p', 'v', 'm')
                     or relkind = 'S' and not exists (select from pg_depend where (classid, objid, refclassid) = (c.tableoid, c.oid, c.tableoid))
        union all select 2, tableoid, oid, typowner, 'TYPE' from pg_type
                  where typtype in ('e', 'd', 'r') or typrelid in (select oid from pg_class where relkind = 'c')
        union all select 2, tableoid, oid, proowner, 'ROUTINE' from pg_proc
        union all select 2, tableoid, oid, oprowner, 'OPERATOR' from pg_operator
        union all select 2, tableoid, oid, collowner, 'COLLATION' from pg_collation
        union all select 2, tableoid, oid, stxowner, 'STATISTICS' from pg_statistic_ext
        union all select 2, tableoid, oid, dictowner, 'TEXT SEARCH DICTIONARY' from pg_ts_dict
        union all select 2, tableoid, oid, cfgowner, 'TEXT SEARCH CONFIGURATION' from pg_ts_config
    ) made(place, class, id, owner, noun), pg_identify_object(class, id, 0)
    where id >= 16384 and pg_get_userbyid(owner) <> $1 and (
        noun = 'TABLE' and id in (table tables) and (not $4 or pg_get_userbyid(owner) = session_user)
        or identity = any ($5) and id > 'walmask.sinks'::regclass and pg_has_role(owner, 'usage')
        or pg_get_userbyid(owner) = session_user and (
            $4 and noun = 'TABLE' and schema = 'walmask' and name <> 'sinks'
            or identity = any ($3) and ($4 or noun = 'TYPE' or type = 'sequence')))
    order by place";

/// The statements that let role `$1` create in schemas `$2` and write tables `$3`, and that give what it creates the
/// default privileges of the sink's role.
const SHARE: &str = "
    with tables(oid) as (select to_regclass(name)::oid from unnest($3::text[]) name)
    select format('GRANT USAGE, CREATE ON SCHEMA %I TO %I', nspname, $1::text) from pg_namespace
    where nspname = any ($2) and not (has_schema_privilege($1, oid, 'create') and has_schema_privilege($1, oid, 'usage'))
    union all
    select format('GRANT USAGE ON SCHEMA %I TO %I', nspname, $1::text) from pg_namespace
    where oid in (select extnamespace from pg_extension union select relnamespace from pg_class join tables using (oid))
      and not has_schema_privilege($1, oid, 'usage')
    union all
    select format('GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON %s TO %I', oid::regclass, $1::text) from tables
    where not has_table_privilege($1, oid, 'insert')
    union all
    select format('GRANT USAGE, SELECT, UPDATE ON SEQUENCE %s TO %I', seqrelid::regclass, $1::text) from pg_sequence
    where not has_sequence_privilege($1, seqrelid, 'update') and seqrelid in (
        select objid from pg_depend where classid = 'pg_class'::regclass and refobjid in (table tables)
        union select refobjid from pg_depend join pg_attrdef f on f.oid = objid where adrelid in (table tables))
    union all
    select format('ALTER DEFAULT PRIVILEGES FOR ROLE %I%s GRANT %s ON %s TO %s%s', $1::text, ' IN SCHEMA ' || nullif(defaclnamespace, 0)::regnamespace,
                  privilege_type, case defaclobjtype when 'r' then 'TABLES' when 'S' then 'SEQUENCES' when 'f' then 'FUNCTIONS' else 'TYPES' end,
                  case grantee when 0 then 'PUBLIC' else grantee::regrole::text end, case when is_grantable then ' WITH GRANT OPTION' end)
    from (select defaclnamespace, defaclobjtype, grantee, privilege_type, is_grantable from pg_default_acl, aclexplode(defaclacl)
          where pg_get_userbyid(defaclrole) = session_user and grantee <> defaclrole and defaclobjtype in ('r', 'S', 'f', 'T')
          except
          select defaclnamespace, defaclobjtype, grantee, privilege_type, is_grantable from pg_default_acl, aclexplode(defaclacl)
          where pg_get_userbyid(defaclrole) = $1) lacking";

/// A login starts with the setting, which the role itself may not change.
const QUIET_TRIGGERS: &str = "
    select format('ALTER ROLE %I IN DATABASE %I SET session_replication_role = replica', $1::text, current_database())
    where $2 and not exists (select from pg_db_role_setting join pg_database d on d.oid = setdatabase
                             where pg_get_userbyid(setrole) = $1 and datname = current_database()
                               and 'session_replication_role=replica' = any (setconfig))";

/// The owner role stores the checkpoint in the transaction that has the rows, but no function may do that for it.
const GUARD: &str = r"
    CREATE OR REPLACE FUNCTION walmask.guard_sinks() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$ BEGIN
        IF current_query() !~ '^(update|insert into|delete from) walmask\.sinks ' THEN RAISE insufficient_privilege; END IF;
        RETURN NULL;
    END $$;
    CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON walmask.sinks FOR EACH STATEMENT
        WHEN (starts_with(current_user, 'walmask_owner_')) EXECUTE FUNCTION walmask.guard_sinks();
    ALTER TABLE walmask.sinks ENABLE ALWAYS TRIGGER guard";

/// What the owner role needs of the sink's role. The names are the target's, and tables are as SQL.
#[derive(Default)]
pub struct Delegation {
    pub schemas: BTreeSet<String>,
    pub others_tables: Vec<String>,
}

/// `sink` is a connection of the sink's own role, with nothing but `pg_catalog` on its search path.
pub struct Owner<'a> {
    sink: &'a Sql,
    settings: &'a PostgresSettings,
    pub name: String,
}

async fn execute(sink: &Sql, statements: &str) -> Result<()> {
    call("set up the owner role", sink.client.batch_execute(statements)).await
}

impl<'a> Owner<'a> {
    /// The role, if this database has anything of it.
    pub async fn find(sink: &'a Sql, settings: &'a PostgresSettings) -> Result<Option<Self>> {
        let select = format!(
            "select rolname::text from pg_roles r where {IS_OWN} and {IS_OWNER_HERE} order by 1 limit 1"
        );
        let found = if settings.trusts_source { None } else { query(sink, &select, &[]).await?.pop() };
        Ok(found.map(|row| Self { sink, settings, name: row.get(0) }))
    }

    /// `None` unless another sink has an owner role. Otherwise whether one may create beside an extension.
    pub async fn neighbours(sink: &Sql) -> Result<Option<bool>> {
        let select = format!(
            "select bool_or(exists (select from pg_extension where has_schema_privilege(r.oid, extnamespace, 'create')))
             from pg_roles r where {IS_OWNER_HERE} and not {IS_OWN}"
        );
        Ok(query(sink, &select, &[]).await?.first().and_then(|row| row.get(0)))
    }

    /// One of these objects that another sink's owner role has made. A type, say, can run that source's code.
    pub async fn find_theirs(sink: &Sql, identities: Vec<&String>) -> Result<Option<String>> {
        let select = format!(
            "select identity from pg_shdepend d join pg_database b on b.oid = dbid and datname = current_database()
             join pg_roles r on r.oid = refobjid, pg_identify_object(classid, objid, 0)
             where deptype = 'o' and starts_with(rolname, '{PREFIX}') and not {IS_OWN}
               and classid <> 'pg_namespace'::regclass and identity = any ($1) limit 1"
        );
        Ok(query(sink, &select, &[&identities]).await?.first().map(|row| row.get(0)))
    }

    /// For a sink's role that has no owner role. Merely to read a table of another's could run the source's code.
    pub async fn refuse_others(sink: &Sql, tables: Vec<TableName>) -> Result<()> {
        let select = "
            select quote_ident(tableowner), quote_ident(session_user), format('%I.%I', schemaname, tablename) from pg_tables
            where starts_with(tableowner, $1) and (schemaname, tablename) in (select * from unnest($2::name[], $3::name[])) limit 1";
        let (schemas, names): (Vec<_>, Vec<_>) = tables.into_iter().map(|it| (it.schema, it.name)).unzip();
        let Some(row) = query(sink, select, &[&PREFIX, &schemas, &names]).await?.pop() else { return Ok(()) };
        let [owner, role, table]: [&str; 3] = [0, 1, 2].map(|at| row.get(at));
        let message =
            format!("role {role} is no member of {owner}, which owns {table} and runs the source's code");
        let remedy = format!(
            "on the target, run GRANT {owner} TO {role} WITH ADMIN OPTION; ALTER ROLE {role} CREATEROLE"
        );
        Err(Diagnostic::error(Code::MissingPrivilege, message, remedy))
    }

    /// Also gives whether the role is new. The caller has the turn.
    async fn create(sink: &'a Sql, settings: &'a PostgresSettings) -> Result<(Self, bool)> {
        let rows = query(sink, "select current_database()::text, session_user::text", &[]).await?;
        let (database, member): (&str, &str) = rows.first().map_or(("", ""), |row| (row.get(0), row.get(1)));
        let name = format!("{PREFIX}{}", digest(&format!("{database}\0{member}")));
        let is_new = query(sink, "select from pg_roles where rolname = $1", &[&name]).await?.is_empty();
        let (database, member) = (quote_identifier(database), quote_identifier(member));
        let create = if is_new { format!("CREATE ROLE {name}; ") } else { String::new() };
        execute(sink, &format!("{create}GRANT {name} TO {member}")).await?;
        let lacks = "select where not (has_database_privilege($1, current_database(), 'connect') and has_database_privilege($1, current_database(), 'temporary'))";
        if !query(sink, lacks, &[&name]).await?.is_empty() {
            execute(sink, &format!("GRANT CONNECT, TEMPORARY ON DATABASE {database} TO {name}")).await?;
        }
        Ok((Self { sink, settings, name }, is_new))
    }

    pub async fn log_in(&self) -> Result<Sql> {
        execute(self.sink, &format!("SELECT pg_advisory_lock({TURN})")).await?;
        let logged_in = self.log_in_now().await;
        execute(self.sink, &format!("SELECT pg_advisory_unlock({TURN})")).await?;
        logged_in.map_err(|problem| match problem.code.is_transient() {
            true => problem,
            false => {
                let message =
                    format!("role {}, which owns the replica, cannot log in: {}", self.name, problem.message);
                let remedy =
                    "let the sink's role create roles, and let pg_hba.conf take a password from that role";
                Diagnostic::error(Code::MissingPrivilege, message, remedy)
            }
        })
    }

    async fn log_in_now(&self) -> Result<Sql> {
        let (name, endpoint) =
            (quote_identifier(&self.name), self.settings.endpoint.as_ref().map_err(Clone::clone)?);
        let (endpoint, verifier) = endpoint.with_one_time_password(&self.name)?;
        let commit_at_once = "SET LOCAL synchronous_commit = off";
        execute(
            self.sink,
            &format!(
                "{commit_at_once}; ALTER ROLE {name} LOGIN VALID UNTIL 'infinity' PASSWORD {}",
                quote_literal(&verifier)
            ),
        )
        .await?;
        let logged_in = Sql::connect_to(&endpoint, &self.sink.address).await;
        execute(self.sink, &format!("{commit_at_once}; ALTER ROLE {name} NOLOGIN PASSWORD NULL")).await?;
        logged_in
    }

    /// Why no owner role can be had, if so, and the remedy. It makes the role to try its login, and drops it again.
    pub async fn obstacle(
        sink: &'a Sql,
        settings: &'a PostgresSettings,
        needs: &Delegation,
    ) -> Result<Option<(String, String)>> {
        let powerless = "select format('role %I may not create roles', rolname), format('on the target, run ALTER ROLE %I CREATEROLE', rolname)
                         from pg_roles where rolname = session_user and not (rolsuper or rolcreaterole)";
        let mut reasons = query(sink, powerless, &[]).await?;
        reasons
            .extend(query(sink, UNSHARABLE, &[&Vec::from_iter(&needs.schemas), &needs.others_tables]).await?);
        if let Some(reason) = reasons.first() {
            return Ok(Some((reason.get(0), reason.get(1))));
        }
        execute(sink, &format!("SELECT pg_advisory_lock({TURN})")).await?;
        let tried = async {
            let (owner, is_new) = Self::create(sink, settings).await?;
            let logged_in = owner.log_in_now().await.map(drop);
            if is_new {
                execute(sink, &format!("DROP OWNED BY {0}; DROP ROLE {0}", owner.name)).await?;
            }
            logged_in
        };
        let tried = tried.await;
        execute(sink, &format!("SELECT pg_advisory_unlock({TURN})")).await?;
        match tried {
            Err(problem) if problem.code.is_transient() => Err(problem),
            tried => Ok(tried.err().map(|problem| {
                let remedy = "let pg_hba.conf take a password from the roles that the sink's role creates";
                (format!("a new role cannot log in: {}", problem.message), remedy.to_owned())
            })),
        }
    }

    /// Whether the role is yet to be made, or to get a schema that a plan needs.
    pub async fn lacks_rights(sink: &'a Sql, replica: &'a ReplicaPlan) -> Result<bool> {
        let Some(owner) = Self::find(sink, &replica.settings).await? else { return Ok(true) };
        let select = "select from pg_namespace where nspname = any ($2) and not has_schema_privilege($1, oid, 'create')";
        Ok(!query(sink, select, &[&owner.name, &Vec::from_iter(&replica.delegation.schemas)])
            .await?
            .is_empty())
    }

    /// Makes the role if need be. It keeps the turn until `sink` closes.
    pub async fn establish(sink: &'a Sql, settings: &'a PostgresSettings) -> Result<Self> {
        execute(sink, &format!("SELECT pg_advisory_lock({TURN})")).await?;
        match Self::find(sink, settings).await? {
            Some(owner) => Ok(owner),
            None => Ok(Self::create(sink, settings).await?.0),
        }
    }

    /// Gives it what a plan needs. No transaction of the sink may be open the first time.
    pub async fn equip(&self, replica: &ReplicaPlan) -> Result<()> {
        let (sink, Delegation { schemas, others_tables }) = (self.sink, &replica.delegation);
        CheckpointTable::create(sink).await?;
        self.run_each(query(sink, SHARE, &[&self.name, &Vec::from_iter(schemas), others_tables]).await?)
            .await?;
        self.run_each(query(sink, QUIET_TRIGGERS, &[&self.name, &replica.replica_role]).await?).await?;
        self.take_over().await?;
        let tables: Vec<_> =
            replica.adopted.iter().map(|it| replica.settings.target_name(it).sql()).collect();
        let required = replica.objects.wanted.iter().filter(|it| it.is_required);
        let objects: Vec<_> = required.map(|it| &it.object.key.name).collect();
        // What a migration has made in the target first, to the letter as the source has it.
        let present = if replica.settings.upsert {
            read_all(sink, Side::Target).await.map_err(blame_target)?
        } else {
            Vec::new()
        };
        let is_alike = |it: &&Object| {
            !it.kind().is_facet()
                && !it.kind().is_privileged()
                && replica.objects.find(&it.key).is_some_and(|own| own.object.text() == it.text())
        };
        let alike: Vec<_> = present.iter().filter(is_alike).map(|it| &it.key.name).collect();
        self.run_each(query(sink, HAND_OVER, &[&self.name, &tables, &objects, &false, &alike]).await?).await
    }

    /// The first time, it gets what all sinks have recorded. Later it could have written those records itself.
    async fn take_over(&self) -> Result<()> {
        let (sink, name) = (self.sink, &self.name);
        let texts = async |select: &str| {
            Result::<Vec<String>>::Ok(query(sink, select, &[]).await?.iter().map(|it| it.get(0)).collect())
        };
        if query(sink, "select where not has_table_privilege($1, 'walmask.sinks', 'insert')", &[name])
            .await?
            .is_empty()
        {
            return Ok(());
        }
        let placed =
            "from walmask.sinks, jsonb_each(tables -> 'placements') where value -> 'created' <> 'null'";
        let tables = texts(&format!(
            "select format('%I.%I', value #>> '{{target,schema}}', value #>> '{{target,name}}') {placed}"
        ))
        .await?;
        // A new owner must be allowed to create in an object's schema.
        let schemas = texts(&format!("select distinct value #>> '{{target,schema}}' {placed}")).await?;
        self.run_each(query(sink, SHARE, &[name, &schemas, &Vec::<String>::new()]).await?).await?;
        let records = "select format('select name from walmask.%I', tablename) from pg_tables
                       where schemaname = 'walmask' and tablename ~ '^objects_' and tableowner = session_user";
        let mut objects = Vec::new();
        for select in texts(records).await? {
            objects.extend(texts(&select).await?);
        }
        self.run_each(
            query(sink, HAND_OVER, &[name, &tables, &objects, &true, &Vec::<String>::new()]).await?,
        )
        .await?;
        execute(
            sink,
            &format!(
                "{GUARD}; GRANT SELECT, INSERT, UPDATE, DELETE ON walmask.sinks TO {}",
                quote_identifier(name)
            ),
        )
        .await
    }

    /// Each commits, since the server's lock table limits a transaction.
    async fn run_each(&self, statements: Vec<tokio_postgres::Row>) -> Result<()> {
        for statement in &statements {
            execute(self.sink, statement.get(0)).await?;
        }
        Ok(())
    }
}
