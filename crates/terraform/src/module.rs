//! A Terraform module's provider blocks, and as much of their values as can be told without running Terraform.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hcl::eval::{Context, ErrorKind, Evaluate};
use hcl::{Expression, Map, Value};
use kreach_input::{InputError, Text};
use serde::Deserialize;

use crate::files::{self, Arguments, Block, Place};
use crate::invocation::Invocation;
use crate::{functions, variables};

const LONGEST_CHAIN_OF_LOCALS: usize = 16;

/// The root module, and the modules that `terraform init` has installed for it.
pub struct Configuration {
    pub modules: Vec<Module>,
    /// The files that could not be read.
    pub problems: Vec<InputError>,
    /// It is a saved plan's, and that has not been read yet.
    pub lacks_variables: bool,
}

#[derive(Default)]
pub struct Module {
    /// Those of override files come last.
    blocks: Vec<Block>,
    /// Known for the root module only.
    variables: Map<String, Value>,
    workspace: String,
}

/// One configuration of a provider, with its overrides applied.
pub struct ProviderBlock<'a> {
    /// The provider's own name, whatever the module calls it.
    pub provider: String,
    pub alias: Option<String>,
    /// Those that say how to reach the cluster. For helm, these are the members of `kubernetes`.
    pub connection: Arguments,
    /// Helm's `kubernetes` is an expression that may have more members than those.
    pub is_partly_hidden: bool,
    pub arguments: Arguments,
    blocks: Vec<&'a Block>,
}

impl Configuration {
    /// Parses only the modules that have a provider block or one of `also_wanted`, since that is slow.
    pub fn read(invocation: &Invocation, also_wanted: &[&str]) -> Self {
        let mut configuration =
            Self { modules: Vec::new(), problems: Vec::new(), lacks_variables: invocation.saved_plan().is_some() };
        let mut root = configuration.read_module(invocation, &invocation.folder, also_wanted);
        root.variables = variables::values(invocation, root.blocks("variable"));
        configuration.modules.push(root);
        for folder in installed_modules(invocation) {
            let module = configuration.read_module(invocation, &folder, also_wanted);
            configuration.modules.push(module);
        }
        configuration
    }

    /// Takes those of a saved plan.
    pub fn assign_variables(&mut self, mut values: Map<String, Value>) {
        if let Some(root) = self.modules.first_mut() {
            variables::fill_optional_attributes(&mut values, root.blocks("variable"));
            root.variables = values;
        }
        self.lacks_variables = false;
    }

    fn read_module(&mut self, invocation: &Invocation, folder: &Path, also_wanted: &[&str]) -> Module {
        let mut texts = Vec::new();
        for path in source_files(folder, invocation.is_opentofu()) {
            texts.extend(Text::read(&path).map_err(|problem| self.problems.push(problem)));
        }
        let has_wanted_block = |text: &Text| {
            let mut lines = text.as_str().lines().map(str::trim_start);
            text.name().ends_with(".json")
                || lines.any(|line| {
                    line.starts_with("provider ") || line.starts_with("provider\"") || line.starts_with("provider\t")
                })
                || also_wanted.iter().any(|word| text.as_str().contains(word))
        };
        let mut module = Module { workspace: invocation.workspace(), ..Module::default() };
        if texts.iter().any(has_wanted_block) {
            for text in texts {
                module
                    .blocks
                    .extend(files::blocks(text).map_err(|problem| self.problems.push(problem)).unwrap_or_default());
            }
        }
        module
    }
}

impl Module {
    pub fn blocks(&self, kind: &str) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| block.kind == kind)
    }

    pub fn providers(&self) -> Vec<ProviderBlock<'_>> {
        let mut found: Vec<ProviderBlock> = Vec::new();
        for block in self.blocks("provider") {
            let alias = block.arguments.get("alias").and_then(|alias| Some(self.value(alias)?.as_str()?.to_owned()));
            match found.iter_mut().find(|other| other.blocks[0].label() == block.label() && other.alias == alias) {
                Some(overridden) => {
                    overridden.arguments.extend(block.arguments.clone());
                    overridden.blocks.push(block);
                }
                None => found.push(ProviderBlock {
                    provider: self.provider_called(block.label()),
                    alias,
                    connection: Arguments::new(),
                    is_partly_hidden: false,
                    arguments: block.arguments.clone(),
                    blocks: vec![block],
                }),
            }
        }
        for block in &mut found {
            let connection = match block.arguments.get("kubernetes") {
                Some(inner) if block.provider == "helm" => self.members(inner, 0),
                _ => Some(block.arguments.clone()),
            };
            block.is_partly_hidden = connection.is_none();
            block.connection = connection.unwrap_or_default();
        }
        found
    }

    fn provider_called(&self, local_name: &str) -> String {
        let required =
            self.blocks("terraform").filter_map(|block| files::members(block.arguments.get("required_providers")?));
        let entry = required.filter_map(|providers| files::members(providers.get(local_name)?)).last();
        let source = entry.and_then(|entry| self.value(entry.get("source")?));
        source
            .as_ref()
            .and_then(Value::as_str)
            .and_then(|source| source.rsplit('/').next())
            .unwrap_or(local_name)
            .to_lowercase()
    }

    /// An object's members, whose values need not be known. `None` if only Terraform can tell which it has.
    fn members(&self, object: &Expression, depth: usize) -> Option<Arguments> {
        if depth > LONGEST_CHAIN_OF_LOCALS {
            return None;
        }
        let of = |inner| self.members(inner, depth + 1);
        if let Some(local) = object.to_string().strip_prefix("local.").and_then(|name| self.local(name)) {
            return of(local);
        }
        match object {
            Expression::Parenthesis(inner) => of(inner),
            Expression::FuncCall(call) if call.name.name.as_str() == "merge" && !call.expand_final => {
                Some(call.args.iter().map(of).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
            }
            Expression::Conditional(choice) => match self.value(&choice.cond_expr) {
                Some(Value::Bool(true)) => of(&choice.true_expr),
                Some(Value::Bool(false)) => of(&choice.false_expr),
                // Either branch may be taken, so a member that is set in one counts.
                _ => {
                    let mut members = of(&choice.true_expr)?;
                    members.extend(of(&choice.false_expr)?.into_iter().filter(|(_, value)| *value != Expression::Null));
                    Some(members)
                }
            },
            _ => files::members(object).or_else(|| match self.value(object)? {
                Value::Null => Some(Arguments::new()),
                value => files::members(&value.into()),
            }),
        }
    }

    fn local(&self, name: &str) -> Option<&Expression> {
        self.blocks("locals").filter_map(|block| block.arguments.get(name)).last()
    }

    /// `None` if only Terraform can tell.
    pub fn value(&self, expression: &Expression) -> Option<Value> {
        self.value_with(expression, None)
    }

    /// The same, within one instance of a block that has `for_each`.
    pub fn value_with(&self, expression: &Expression, each: Option<&Value>) -> Option<Value> {
        let mut context = Context::new();
        context.declare_var("var", self.variables.clone());
        context.declare_var("terraform", Map::from([("workspace".to_owned(), Value::from(self.workspace.clone()))]));
        context.declare_var("each", each.cloned().unwrap_or(Value::Null));
        functions::declare(&mut context);
        let needed = self.locals_behind(expression);
        let mut locals = Map::new();
        for _ in 0..needed.len().min(LONGEST_CHAIN_OF_LOCALS) {
            context.declare_var("local", locals.clone());
            let evaluate = |name: &String| Some((name.clone(), self.evaluate(self.local(name)?, &context, &locals)?));
            locals = needed.iter().filter_map(evaluate).collect();
        }
        context.declare_var("local", locals.clone());
        self.evaluate(expression, &context, &locals)
    }

    /// The library has no lazy functions, so `try` is understood only as a whole expression.
    fn evaluate(&self, expression: &Expression, context: &Context, locals: &Map<String, Value>) -> Option<Value> {
        let alternatives = match expression {
            Expression::FuncCall(call) if call.name.name.as_str() == "try" => &call.args,
            _ => return expression.evaluate(context).ok(),
        };
        for alternative in alternatives {
            let is_known = names_after(alternative, "var.").iter().all(|name| self.variables.contains_key(name))
                && names_after(alternative, "local.").iter().all(|name| locals.contains_key(name));
            match alternative.evaluate(context) {
                Ok(value) => return Some(value),
                Err(error)
                    if is_known
                        && !matches!(error.kind(), ErrorKind::UndefinedVar(_) | ErrorKind::UndefinedFunc(_)) => {}
                Err(_) => return None,
            }
        }
        None
    }

    /// Whether the expression, or a local behind it, has a reference that starts with `prefix`.
    pub fn refers_to(&self, expression: &Expression, prefix: &str) -> bool {
        let locals = self.locals_behind(expression);
        let mut expressions = locals.iter().filter_map(|name| self.local(name)).chain([expression]);
        expressions.any(|expression| !names_after(expression, prefix).is_empty())
    }

    fn locals_behind(&self, expression: &Expression) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let mut next = names_after(expression, "local.");
        while let Some(name) = next.pop() {
            if let Some(local) = self.local(&name).filter(|_| found.insert(name)) {
                next.extend(names_after(local, "local."));
            }
        }
        found
    }

    /// The value of `each` in every instance of a block. `None` if only Terraform can tell.
    pub fn instances(&self, for_each: &Expression) -> Option<Vec<Value>> {
        let each =
            |key: Value, value: Value| Value::from(Map::from([("key".to_owned(), key), ("value".to_owned(), value)]));
        match self.value(for_each)? {
            Value::Array(items) => Some(items.into_iter().map(|item| each(item.clone(), item)).collect()),
            Value::Object(members) => Some(members.into_iter().map(|(key, value)| each(key.into(), value)).collect()),
            _ => None,
        }
    }
}

impl ProviderBlock<'_> {
    pub fn place_of(&self, argument: &str) -> Place {
        let find = |name| self.blocks.iter().rev().find_map(|block| block.place_of(name));
        // The argument may be written in a local.
        find(argument).or_else(|| find("kubernetes")).unwrap_or_else(|| self.blocks[0].start())
    }

    /// Whether it logs in by itself, and not with kreach's login.
    pub fn has_own_login(&self) -> bool {
        ["token", "exec", "client_certificate", "username", "config_path"]
            .iter()
            .any(|name| self.connection.contains_key(*name))
    }
}

fn names_after(expression: &Expression, prefix: &str) -> Vec<String> {
    let text = expression.to_string();
    let references = text.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
    references.filter_map(|reference| reference.strip_prefix(prefix)?.split('.').next()).map(str::to_owned).collect()
}

/// In the order that Terraform merges them.
fn source_files(folder: &Path, is_opentofu: bool) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let mut sources = Vec::new();
    for name in names.iter().filter(|name| !name.starts_with('.')) {
        let native_name = name.strip_suffix(".json").unwrap_or(name);
        let json_suffix = &name[native_name.len()..];
        let Some((stem, extension)) = native_name.rsplit_once('.') else { continue };
        let is_read = match extension {
            "tf" => !is_opentofu || !names.contains(&format!("{stem}.tofu{json_suffix}")),
            "tofu" => is_opentofu,
            _ => false,
        };
        if is_read {
            let is_override = stem == "override" || stem.ends_with("_override");
            sources.push((is_override, folder.join(name)));
        }
    }
    sources.sort();
    sources.into_iter().map(|(_, path)| path).collect()
}

fn installed_modules(invocation: &Invocation) -> BTreeSet<PathBuf> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Manifest {
        modules: Vec<Installed>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Installed {
        key: String,
        dir: PathBuf,
    }
    let manifest = Text::read(&invocation.data_folder().join("modules/modules.json")).ok();
    let manifest: Option<Manifest> = manifest.and_then(|text| serde_json::from_str(text.as_str()).ok());
    let modules = manifest.into_iter().flat_map(|manifest| manifest.modules).filter(|module| !module.key.is_empty());
    modules.map(|module| invocation.folder.join(module.dir)).collect()
}
