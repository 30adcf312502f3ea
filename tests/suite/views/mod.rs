//! `walmask views`, in real DuckDB and real Spark.

mod copies;
mod later_changes;
mod migrations;
mod reader;
mod refusals;
mod values;
mod workload;

use reader::Reader;

use crate::extracts::sink;
use crate::harness::Lab;

/// Each is a sink's format, its name, its folder and the schema of its views.
const FORMATS: [&str; 3] = ["json", "csv", "parquet"];

fn lab_with_formats(schema: &str) -> Lab {
    let lab = Lab::start(schema);
    lab.set("sinks", FORMATS.map(|format| sink(format, &format!("format = '{format}'"))).to_vec());
    lab
}

impl Reader {
    #[track_caller]
    fn create_all_views(&mut self, lab: &Lab) {
        for format in FORMATS {
            self.create_views(lab, format);
        }
    }

    #[track_caller]
    fn assert_all_rows(&mut self, table: &str, lab: &Lab, query: &str) {
        for format in FORMATS {
            self.assert_rows(&format!("{format}.{table}"), lab, query);
        }
    }

    #[track_caller]
    fn assert_all_fail(&mut self, table: &str, cause: &str) {
        for format in FORMATS {
            self.assert_fails(&format!("{format}.{table}"), cause);
        }
    }
}

/// Each is a test of its own in DuckDB. Spark starts slowly, so it takes them all in one session.
macro_rules! scenarios {
    ($($module:ident::$name:ident,)*) => {
        $(#[test]
        fn $name() {
            $module::$name(&mut Reader::start("duckdb"));
        })*

        #[test]
        #[ignore = "long: `make test-long` runs it"]
        fn all_of_that_holds_in_spark() {
            let mut reader = Reader::start("spark");
            $(eprintln!(stringify!($name));
            $module::$name(&mut reader);)*
        }
    };
}

scenarios! {
    values::every_type_has_its_value_in_every_format,
    values::a_value_that_its_type_lacks_is_kept_as_text,
    values::null_and_text_stay_apart_under_any_csv_settings,
    values::odd_names_stay_names,
    later_changes::a_view_stays_right_or_fails_as_its_table_changes,
    later_changes::a_migration_that_no_row_follows_shows_in_the_views,
    later_changes::a_view_keeps_the_old_rows_until_a_backfill_ends,
    later_changes::files_without_an_index_need_a_resync_and_are_then_ignored,
    later_changes::a_view_counts_the_files_in_which_it_found_rows,
    migrations::a_widened_numeric_keeps_its_values,
    migrations::an_increment_without_rows_shows_a_migration,
    copies::a_view_has_the_last_copy,
    copies::a_copy_has_one_schema_wherever_an_unfit_value_is,
    copies::a_view_of_increments_has_each_key_s_last_row,
    workload::every_kind_of_table_has_its_rows,
    workload::after_migrations_a_resync_and_kills_the_views_equal_the_masked_source,
}
