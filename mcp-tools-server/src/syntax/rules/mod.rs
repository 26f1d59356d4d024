//! What counts as a definition in each language.

mod compiled;
mod dynamic;
mod managed;

use tree_sitter::Node;

pub use self::compiled::{c_family, go, rust, swift};
pub use self::dynamic::{bash, elixir, lua, php, python, python_definition_pattern, ruby, script};
pub use self::managed::{c_sharp, java, kotlin, scala};

pub type Rule = for<'t> fn(&Site<'t>) -> Option<Definition<'t>>;

/// A node that may be a definition. Its parent comes along, since tree-sitter finds parents from the root down.
pub struct Site<'t> {
    pub node: Node<'t>,
    pub parent: Node<'t>,
    pub source: &'t str,
}

pub struct Definition<'t> {
    pub kind: &'static str,
    /// May be qualified, as in `Parser::parse`.
    pub name: String,
    /// Where the signature ends.
    pub body: Option<Node<'t>>,
    pub is_declaration: bool,
    /// Further names that the same statement defines, as `b` in `attr_reader :a, :b`.
    pub aliases: Vec<String>,
    /// The last of the later nodes that it governs without enclosing them, as `namespace App;` does in PHP.
    pub reach: Option<Node<'t>>,
}

fn field<'t>(node: Node<'t>, name: &str) -> Option<Node<'t>> {
    node.child_by_field_name(name)
}

fn child<'t>(node: Node<'t>, kinds: &[&str]) -> Option<Node<'t>> {
    node.children(&mut node.walk()).find(|child| kinds.contains(&child.kind()))
}

impl<'t> Site<'t> {
    fn text(&self, node: Node) -> &'t str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    fn field(&self, name: &str) -> Option<Node<'t>> {
        field(self.node, name)
    }

    fn child(&self, kinds: &[&str]) -> Option<Node<'t>> {
        child(self.node, kinds)
    }

    /// A type's name without references, pointers or type arguments.
    fn bare(&self, node: Node) -> &'t str {
        let name = self.text(node).split(['<', '[']).next().unwrap_or_default();
        name.rsplit([' ', '*', '&']).next().unwrap_or_default()
    }

    fn define(&self, kind: &'static str, name: impl Into<String>) -> Definition<'t> {
        let body = self
            .field("body")
            .or_else(|| self.child(&["class_body", "enum_class_body", "function_body", "accessor_list"]));
        Definition { kind, name: name.into(), body, is_declaration: false, aliases: Vec::new(), reach: None }
    }

    fn named(&self, kind: &'static str) -> Option<Definition<'t>> {
        Some(self.define(kind, self.text(self.field("name")?)))
    }

    fn declared(&self, kind: &'static str) -> Option<Definition<'t>> {
        self.named(kind).map(|found| Definition { is_declaration: true, ..found })
    }

    /// A statement that binds several names.
    fn all_data(&self, mut names: impl Iterator<Item = Node<'t>>) -> Option<Definition<'t>> {
        let first = self.data(names.next()?);
        Some(Definition { aliases: names.map(|name| self.text(name).into()).collect(), ..first })
    }

    /// A binding, which is a constant if it is written in capitals.
    fn data(&self, name: Node) -> Definition<'t> {
        let name = self.text(name);
        Definition {
            body: None,
            ..self.define(if name.contains(char::is_lowercase) { "variable" } else { "constant" }, name)
        }
    }
}
