//! A session of DuckDB or Spark.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::Value;
use walmask::demo::cleanup::Scratch;

use crate::harness::{Lab, Outcome, python};

pub struct Reader {
    pub dialect: &'static str,
    process: Child,
    answers: BufReader<ChildStdout>,
    _folder: Scratch,
}

impl Reader {
    pub fn start(dialect: &'static str) -> Self {
        let (folder, mut command) = (Scratch::new().unwrap(), python::script_in("extracts", "run_sql.py"));
        command.arg(dialect).current_dir(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.envs(std::env::vars().filter(|(name, _)| ["PATH", "JAVA_HOME"].contains(&&**name)));
        command.env("LANG", "C.UTF-8").env("SPARK_LOCAL_DIRS", folder.path());
        let mut process = command.spawn().unwrap();
        Self { dialect, answers: BufReader::new(process.stdout.take().unwrap()), process, _folder: folder }
    }

    pub fn is_spark(&self) -> bool {
        self.dialect == "spark"
    }

    /// The rows of the last statement.
    pub fn try_sql(&mut self, sql: &str) -> Result<Vec<Value>, String> {
        writeln!(self.process.stdin.as_ref().unwrap(), "{}", Value::from(sql)).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).expect("the reader has ended")
    }

    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> Vec<Value> {
        match self.try_sql(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql:.6000}"),
        }
    }

    pub fn print_views(&self, lab: &Lab, sink: &str) -> Outcome {
        lab.walmask(&["views", "--dialect", self.dialect, "--sink", sink])
    }

    /// Makes a sink's views, those of schema `public` in the schema of the sink's name.
    #[track_caller]
    pub fn create_views(&mut self, lab: &Lab, sink: &str) -> Outcome {
        let printed = self.print_views(lab, sink).succeeded();
        self.sql(
            &printed
                .stdout
                .replace(" \"public\"", &format!(" {sink}"))
                .replace(" `public`", &format!(" {sink}")),
        );
        printed
    }

    /// Asserts that a view has exactly the rows of a query on the source.
    #[track_caller]
    pub fn assert_rows(&mut self, view: &str, lab: &Lab, query: &str) {
        let source = lab.values(&format!("select to_jsonb(it) from ({query}) it"));
        let source = source.iter().map(|row| serde_json::from_str(row).unwrap()).collect();
        let [found, wanted] = [self.sql(&format!("select * from {view}")), source].map(|rows: Vec<Value>| {
            let sorted = |mut row: Value| {
                row.sort_all_objects();
                row.to_string()
            };
            let mut rows: Vec<_> = rows.into_iter().map(sorted).collect();
            rows.sort();
            rows
        });
        let difference = found.iter().zip(&wanted).find(|(found, wanted)| found != wanted);
        let difference = difference.map(|(found, wanted)| format!("{found:.500}\nfor {wanted:.500}"));
        assert!(
            found == wanted,
            "{view} has {} rows for {}:\n{}",
            found.len(),
            wanted.len(),
            difference.unwrap_or_default()
        );
    }

    #[track_caller]
    pub fn assert_fails(&mut self, view: &str, cause: &str) {
        match self.try_sql(&format!("select count(*) from {view}")) {
            Ok(rows) => panic!("{view} gives {rows:?}"),
            Err(error) => assert!(error.contains(cause), "{view}: {error}"),
        }
    }
}

impl Drop for Reader {
    /// The end of its input ends the script, and Spark's JVM with it.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
