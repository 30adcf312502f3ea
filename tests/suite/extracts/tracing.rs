//! `trace` on the files of a watermarked copy.

use super::{copy, files_of, sink};
use crate::harness::Lab;

#[test]
fn a_copy_s_csv_names_its_recipient_and_parquet_must_be_converted_first() {
    let lab = Lab::start(
        "create table orders (id int primary key, note text, total numeric(10,2));
         insert into orders select n, repeat(md5(n::text), 9), n * 7919 % 100000 / 100.0 from generate_series(1, 500) n",
    );
    let marked = |name: &str, column: &str, settings: &str| {
        sink(
            name,
            &format!(
                "{settings}\nwatermark = {{ recipient = '{name}', columns = ['public.orders.{column}'] }}"
            ),
        )
    };
    let sinks = [
        marked("acme", "note", "format = 'csv'"),
        marked("globex", "total", "format = 'csv'\ndelimiter = ';'\nspreadsheet = true"),
        marked("initech", "total", "format = 'parquet'"),
    ];
    lab.set("sinks", sinks.to_vec());
    copy(&lab);

    let trace = |sink: &str| {
        let file = files_of(&lab, sink, "orders").remove(0);
        lab.walmask(&["trace", file.to_str().unwrap(), "--table", "orders"])
    };
    for recipient in ["acme", "globex"] {
        trace(recipient).succeeded().says(&format!("{recipient}: the chance")).says("Matches: 1.");
    }
    trace("initech").refused("trace-unreadable").says("is Parquet");
}
