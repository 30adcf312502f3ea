//! The tables in which frameworks keep what an application checks as it starts.

use walmask_core::event::{Table, TableColumn};

use crate::discover::role::TableRole;

/// In lower case. A prefix or a suffix may be set off by `_`, as in `billing_schema_migrations`.
const MIGRATIONS: &str = "
    django_migrations south_migrationhistory alembic_version migrate_version aerich yoyo_migration
    schema_migrations data_migrations ar_internal_metadata schema_info
    flyway_schema_history schema_version databasechangelog databasechangeloglock play_evolutions
    prisma_migrations knex_migrations typeorm_metadata sequelizemeta sequelizedata drizzle_migrations
    mikro_orm_migrations kysely_migration pgmigrations
    sqlx_migrations seaql_migrations refinery_schema_history
    goose_db_version gorp_migrations atlas_schema_revisions bun_migrations
    efmigrationshistory ef_migrations_history migrationhistory schemaversions versioninfo
    doctrine_migration_versions phinxlog";
/// Laravel's, TypeORM's and Yii's. An application may have a table of its own by such a name.
const PLAIN_MIGRATIONS: &[&str] = &["migrations", "migration"];
/// Who ran a migration, and what it printed, decide nothing.
const INCIDENTAL: &[&str] = &["installed_by", "lockedby", "logs", "error", "error_stmt", "last_problem"];

/// Tables, each with its columns that name parts of the program.
const REGISTRIES: &[(&str, &str)] = &[
    ("django_content_type", "app_label model"),
    ("django_site", "domain name"),
    ("auth_permission", "name codename"),
    ("active_storage_attachments", "name record_type"),
    ("active_storage_blobs", "service_name content_type"),
    ("action_text_rich_texts", "name record_type"),
    ("wagtailcore_site", "hostname site_name"),
    ("wagtailimages_rendition", "filter_spec focal_point_key"),
    ("wagtailusers_userprofile", "theme density contrast"),
    ("ir_model_constraint", "name definition"),
    ("ir_model_relation", "name"),
    ("ir_ui_view", "arch_fs field_parent"),
    ("ir_act_window", "context"),
    ("ir_act_client", "context target"),
    ("ir_sequence", "implementation"),
];

/// Why the application needs the column as it is, if a framework's does.
pub fn needs(table: &Table, role: TableRole, column: &TableColumn) -> Option<&'static str> {
    let name = table.name.name.to_lowercase();
    let set_off = format!("_{name}_");
    let holds_migrations = MIGRATIONS.split_whitespace().any(|known| set_off.contains(&format!("_{known}_")))
        || PLAIN_MIGRATIONS.contains(&name.as_str()) && table.foreign_keys.is_empty();
    if holds_migrations && !role.of_people || MIGRATIONS.split_whitespace().any(|known| known == name) {
        return (!INCIDENTAL.contains(&column.name.as_str())).then_some("the record of migrations");
    }
    let (_, columns) = REGISTRIES.iter().find(|(known, _)| *known == name)?;
    columns.split(' ').any(|known| known == column.name).then_some("the framework reads it")
}
