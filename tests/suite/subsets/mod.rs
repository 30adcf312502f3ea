//! Subsets under `run`.

mod live;
mod migrations;
mod old_rows;
mod random;

use crate::harness::{Expected, Lab, table};

/// Customers 1 and 2 are tenant 1's. Each customer has three orders, and each order two items.
const SHOP: &str = "
    create table countries (id int primary key, name text);
    create table customers (id int primary key, tenant int, name text, country int references countries);
    create table orders (id int primary key, customer int references customers on update cascade on delete cascade, note text);
    create table items (id int primary key, order_id int references orders on delete set null, note text);
    insert into countries values (1, 'Peru');
    insert into customers select n, (n + 1) / 2, 'name', 1 from generate_series(1, 6) n;
    insert into orders select n, n / 10, 'order' from generate_series(10, 69) n where n % 10 < 3;
    insert into items select id * 10 + n, id, 'item' from orders, generate_series(0, 1) n;";

const RULES: &str = "
    [[rules]]\ntables = ['public.*']\nkeep = ['*']
    [[rules]]\ntables = ['public.customers']\nwhere = 'tenant == 1'\ncascade = true\n";

const TABLES: [&str; 4] = ["countries", "customers", "orders", "items"];

fn shop(more: &str) -> Lab {
    let lab = Lab::start(&format!("{SHOP} {more}"));
    lab.rules(RULES);
    lab
}

fn subset() -> Vec<Expected> {
    let orders =
        "from orders where customer is null or customer in (select id from customers where tenant = 1)";
    vec![
        table("countries"),
        table("customers").with_rows("select * from customers where tenant = 1"),
        table("orders").with_rows(&format!("select * {orders}")),
        table("items").with_rows(&format!(
            "select * from items where order_id is null or order_id in (select id {orders})"
        )),
    ]
}
