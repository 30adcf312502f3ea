//! From source text to an expression whose columns are numbered and whose patterns are compiled.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Context, Env, IdedExpr, ParseErrors};
use regex::Regex;

use super::functions::{self, MATCHES_COMPILED};
use super::program::Program;
use super::tree::string_literal;
use super::variables::{Variables, column_variable};
use super::{budget, nulls, sample};

/// The most bytes in a condition.
pub const MAX_LENGTH: usize = 8192;
/// The most levels of operators, calls and brackets in a condition. CEL's interpreter recurses on them.
const MAX_NESTING: u16 = 32;
/// The most loops, such as `all` and `map`, inside one another.
const MAX_LOOPS: usize = 4;
/// The most steps that a condition may take on the lists and texts that are written in it.
const MAX_OWN_STEPS: usize = 100_000;

/// CEL's parser recurses deeply before it applies its own limit, so it gets a stack of its own.
const PARSER_STACK: usize = 64 << 20;
const ROW: &str = "row";
const TYPE_NAMES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("CEL's string functions are declared once");
    nulls::declare(&mut env)
        .and_then(|()| budget::declare(&mut env))
        .and_then(|()| sample::declare(&mut env))
        .expect("no CEL function has these names");
    Arc::new(env)
});

pub fn compile(source: &str) -> Result<Program, String> {
    if source.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    if source.len() > MAX_LENGTH {
        return Err(format!("it is {} bytes long, and the limit is {MAX_LENGTH}", source.len()));
    }
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(PARSER_STACK)
            .spawn_scoped(scope, || compile_on_large_stack(source))
            .map_err(|error| format!("cannot start its parser: {error}"))?
            .join()
            .unwrap_or_else(|_| Err("it is not valid CEL".to_owned()))
    })
}

fn compile_on_large_stack(source: &str) -> Result<Program, String> {
    let parser = ENV.parser().max_recursion_depth(MAX_NESTING);
    let mut expression = parser.parse(source).map_err(|errors| syntax_error(source, &errors))?;
    let mut resolver = Resolver::default();
    resolver.visit(&mut expression, 0)?;
    let Resolver { columns, patterns, .. } = resolver;
    let mut functions = Context::with_env(ENV.clone());
    let matches = move |text: Arc<String>, index: i64| patterns[index as usize].is_match(&text);
    functions.add_function(MATCHES_COMPILED, matches).map_err(|error| error.to_string())?;
    let mut runnable = expression.clone();
    nulls::rewrite(&mut runnable);
    budget::meter(&mut runnable, false);
    let program = Program { expression, runnable, functions, columns };
    // What it costs with no row, it costs on every row.
    program.run(&Variables(Vec::new()), MAX_OWN_STEPS);
    if budget::has_run_out() {
        return Err(format!("its own lists and texts take more than {MAX_OWN_STEPS} steps for each row"));
    }
    Ok(program)
}

fn too_deep() -> String {
    format!("it is nested more than {MAX_NESTING} levels deep")
}

fn syntax_error(source: &str, errors: &ParseErrors) -> String {
    if errors.errors.iter().any(|error| error.msg.to_lowercase().contains("recursion")) {
        return too_deep();
    }
    let Some(error) = errors.errors.first() else { return "it is not valid CEL".to_owned() };
    // What follows "expecting" is a list of the grammar's token names.
    let problem = error.msg.split(" expecting ").next().unwrap_or_default();
    let problem = problem.trim_start_matches("Syntax error: ").replace("'<EOF>'", "at its end");
    let hint = sql_habit(source).map(|hint| format!("; {hint}")).unwrap_or_default();
    let (line, column) = error.pos;
    format!("it is not valid CEL at {line}:{column}: {problem}{hint}")
}

/// How CEL spells the first piece of SQL outside the quotes of `source`.
fn sql_habit(source: &str) -> Option<&'static str> {
    source.split(['\'', '"']).step_by(2).flat_map(str::split_whitespace).find_map(|word| {
        Some(match word.to_lowercase().as_str() {
            "=" => "write `==` to compare",
            "<>" => "write `!=` for `<>`",
            "and" => "write `&&` for AND",
            "or" => "write `||` for OR",
            "not" => "write `!(…)` for NOT",
            "is" => "write `== null` or `!= null` for IS NULL and IS NOT NULL",
            "like" | "ilike" => "write `.startsWith(…)`, `.contains(…)` or `.matches(…)` for LIKE",
            "in" => "a list is written `['a', 'b']`",
            _ => return None,
        })
    })
}

#[derive(Default)]
struct Resolver {
    columns: Vec<String>,
    patterns: Vec<Regex>,
    /// How many loops are around the current expression.
    loops: usize,
    /// The variables of the comprehensions around the current expression.
    bound: Vec<String>,
}

impl Resolver {
    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), String> {
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        if let Some(name) = self.column_read_by(&node.expr)? {
            let index = self.columns.iter().position(|known| known == name).unwrap_or_else(|| {
                self.columns.push(name.to_owned());
                self.columns.len() - 1
            });
            node.expr = Expr::Ident(column_variable(index));
            return Ok(());
        }
        let depth = depth + 1;
        match &mut node.expr {
            Expr::Ident(_) | Expr::Literal(_) => {}
            Expr::Select(select) => self.visit(&mut select.operand, depth)?,
            Expr::Call(call) => self.visit_call(call, depth)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.visit(item, depth))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err(no_messages()) };
                    self.visit(&mut entry.key, depth)?;
                    self.visit(&mut entry.value, depth)?;
                }
            }
            Expr::Comprehension(each) => {
                self.visit(&mut each.iter_range, depth)?;
                self.visit(&mut each.accu_init, depth)?;
                self.loops += 1;
                if self.loops > MAX_LOOPS {
                    return Err(format!("it has more than {MAX_LOOPS} loops inside one another"));
                }
                let outer = self.bound.len();
                self.bound.extend([each.iter_var.clone(), each.accu_var.clone()]);
                for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                    self.visit(part, depth)?;
                }
                self.bound.truncate(outer);
                self.loops -= 1;
            }
            Expr::Struct(_) | Expr::Unspecified => return Err(no_messages()),
        }
        Ok(())
    }

    fn column_read_by<'e>(&self, expr: &'e Expr) -> Result<Option<&'e str>, String> {
        let is_free = |name: &String| !self.bound.contains(name);
        let is_row = |expr: &Expr| matches!(expr, Expr::Ident(name) if name == ROW && is_free(name));
        Ok(match expr {
            _ if is_row(expr) => {
                return Err("`row` takes a column's name in quotes, as in row[\"Odd Name\"]".to_owned());
            }
            Expr::Ident(name) if is_free(name) => Some(name.trim_start_matches('.')),
            Expr::Select(select) if !select.test && is_row(&select.operand.expr) => Some(&select.field),
            Expr::Call(CallExpr { func_name, args, .. }) if func_name == operators::INDEX => {
                match &args[..] {
                    [row, key] if is_row(&row.expr) => string_literal(key),
                    _ => None,
                }
            }
            _ => None,
        })
    }

    fn visit_call(&mut self, call: &mut CallExpr, depth: u16) -> Result<(), String> {
        functions::refuse_unknown(call)?;
        // `type`, `list` and `bytes` are common column names, so they name types only beside `type(…)`.
        let compares_types = [operators::EQUALS, operators::NOT_EQUALS, operators::IN]
            .contains(&call.func_name.as_str())
            && call.args.iter().any(|arg| matches!(&arg.expr, Expr::Call(call) if call.func_name == "type"));
        for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            if !(compares_types && names_types(&operand.expr)) {
                self.visit(operand, depth)?;
            }
        }
        match call.func_name.as_str() {
            "matches" => self.compile_pattern(call),
            "sample" => sample::compile(call),
            _ => Ok(()),
        }
    }

    /// CEL's own `matches` compiles its pattern again for every row.
    fn compile_pattern(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let Some(last) = call.args.last_mut() else { return Ok(()) };
        let Some(pattern) = string_literal(last) else { return Ok(()) };
        let pattern = Regex::new(pattern).map_err(|error| {
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("`{pattern}` is not a regular expression: {reason}")
        })?;
        last.expr = Expr::Literal(LiteralValue::Int((self.patterns.len() as i64).into()));
        self.patterns.push(pattern);
        call.args.splice(..0, call.target.take().map(|target| *target));
        MATCHES_COMPILED.clone_into(&mut call.func_name);
        Ok(())
    }
}

fn no_messages() -> String {
    "it builds a Protobuf message, which a condition cannot do".to_owned()
}

fn names_types(expr: &Expr) -> bool {
    let is_type = |expr: &Expr| match expr {
        Expr::Ident(name) => TYPE_NAMES.contains(&name.as_str()),
        Expr::Select(name) => matches!(&name.operand.expr, Expr::Select(package)
            if package.field == "protobuf" && package.operand.expr == Expr::Ident("google".to_owned())),
        _ => false,
    };
    match expr {
        Expr::List(list) => list.elements.iter().all(|item| is_type(&item.expr)),
        _ => is_type(expr),
    }
}
