//! What counts as a definition in each language.

use tree_sitter::Node;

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
        Definition { kind, name: name.into(), body, is_declaration: false }
    }

    fn named(&self, kind: &'static str) -> Option<Definition<'t>> {
        Some(self.define(kind, self.text(self.field("name")?)))
    }

    fn declared(&self, kind: &'static str) -> Option<Definition<'t>> {
        self.named(kind).map(|found| Definition { is_declaration: true, ..found })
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

pub fn rust<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    site.named(match site.node.kind() {
        "function_item" | "function_signature_item" => "function",
        "struct_item" | "union_item" => "struct",
        "enum_item" => "enum",
        "trait_item" => "trait",
        "mod_item" => "module",
        "type_item" | "associated_type" => "type",
        "const_item" | "static_item" => "constant",
        "macro_definition" => "macro",
        "impl_item" => {
            let name = Some(site.bare(site.field("type")?)).filter(|name| !name.is_empty());
            return Some(site.define("impl", name.unwrap_or("_")));
        }
        _ => return None,
    })
}

pub fn python<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    match site.node.kind() {
        "function_definition" => site.named("function"),
        "class_definition" => site.named("class"),
        "type_alias_statement" => Some(site.define("type", site.bare(site.field("left")?))),
        "assignment" => Some(site.data(site.field("left").filter(|left| left.kind() == "identifier")?)),
        _ => None,
    }
}

/// Matches a line of every definition that [`python`] finds, and few uses, so that a lookup parses few files.
pub fn python_definition_pattern(escaped_name: &str) -> String {
    format!(r"(?-u:(?:def|class|type)[ \t]+|(?:^|[:;=])[ \t]*){escaped_name}(?-u:[ \t]*[(\[:=])")
}

/// JavaScript and TypeScript.
pub fn script<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    let bound = |name: Node, value: Option<Node<'t>>| {
        let mut value = value?;
        // `const A = memo(() => ...)` defines a function as much as `const A = () => ...` does.
        if value.kind() == "call_expression" && site.text(name).starts_with(char::is_uppercase) {
            value = field(value, "arguments")?.named_child(0)?;
        }
        let kind = match value.kind() {
            "arrow_function" | "function_expression" | "generator_function" => "function",
            "class" => "class",
            _ => return None,
        };
        let name = site.text(name).replace(".prototype", "");
        let name =
            ["module.exports.", "exports.", "this."].iter().fold(&*name, |name, start| name.trim_start_matches(start));
        Some(Definition { body: field(value, "body"), ..site.define(kind, name.trim_matches(['"', '\''])) })
    };
    match site.node.kind() {
        "function_declaration" | "generator_function_declaration" => site.named("function"),
        "function_signature" => site.declared("function"),
        "method_definition" => site.named("method"),
        "method_signature" | "abstract_method_signature" => site.declared("method"),
        "class_declaration" | "abstract_class_declaration" => site.named("class"),
        "interface_declaration" => site.named("interface"),
        "enum_declaration" => site.named("enum"),
        "type_alias_declaration" => site.named("type"),
        "internal_module" | "module" => site.named("module"),
        "arrow_function" | "function_expression" | "class" if site.parent.kind() == "export_statement" => {
            Some(site.define(if site.node.kind() == "class" { "class" } else { "function" }, "default"))
        }
        "variable_declarator" => {
            let (name, value) = (site.field("name").filter(|name| name.kind() == "identifier")?, site.field("value"));
            let is_import = value.is_some_and(|value| site.text(value).starts_with("require("));
            let is_local = matches!(site.parent.kind(), "for_statement") || is_import;
            bound(name, value).or_else(|| (!is_local).then(|| site.data(name)))
        }
        "field_definition" | "public_field_definition" => {
            let name = site.field("name").or(site.field("property"))?;
            bound(name, site.field("value")).or_else(|| Some(site.data(name)))
        }
        "assignment_expression" => bound(site.field("left")?, site.field("right")),
        "pair" => bound(site.field("key")?, site.field("value")),
        _ => None,
    }
}

pub fn go<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    match site.node.kind() {
        "function_declaration" => site.named("function"),
        "method_elem" => site.declared("method"),
        "method_declaration" => {
            let receiver = field(site.field("receiver")?.named_child(0)?, "type")?;
            Some(site.define("method", format!("{}.{}", site.bare(receiver), site.text(site.field("name")?))))
        }
        "type_spec" | "type_alias" => site.named(match site.field("type")?.kind() {
            "struct_type" => "struct",
            "interface_type" => "interface",
            _ => "type",
        }),
        "const_spec" => site.named("constant"),
        "var_spec" => site.named("variable"),
        _ => None,
    }
}

pub fn java<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    site.named(match site.node.kind() {
        "class_declaration" | "record_declaration" => "class",
        "interface_declaration" | "annotation_type_declaration" => "interface",
        "enum_declaration" => "enum",
        "method_declaration"
        | "constructor_declaration"
        | "compact_constructor_declaration"
        | "annotation_type_element_declaration" => "method",
        "field_declaration" | "constant_declaration" => {
            return Some(site.data(field(site.field("declarator")?, "name")?));
        }
        _ => return None,
    })
}

pub fn c_family<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    // The name lies at the bottom of a chain of declarators. It is a function's if parameters follow it directly.
    let declared = || {
        let (mut node, mut is_function) = (site.field("declarator")?, false);
        while node.kind().ends_with("_declarator") {
            is_function =
                node.kind() == "function_declarator" || (is_function && node.kind() == "parenthesized_declarator");
            node = field(node, "declarator").or_else(|| node.named_children(&mut node.walk()).last())?;
        }
        let name = site.text(node);
        let name = match name.split_once('<').zip(name.rsplit_once('>')) {
            Some(((owner, _), (_, rest))) if !name.contains("operator") => format!("{owner}{rest}"),
            _ => name.to_owned(),
        };
        Some((node, name, is_function))
    };
    let with_body = |kind| Some(site.define(kind, site.bare(site.field("name")?))).filter(|found| found.body.is_some());
    match site.node.kind() {
        "function_definition" => declared().map(|(_, name, is_function)| {
            // `class EXPORT Name { ... }` reads as a function without parameters.
            let is_type = !is_function && site.field("type").is_some_and(|of| of.kind().ends_with("_specifier"));
            site.define(if is_type { "class" } else { "function" }, name)
        }),
        "declaration" | "field_declaration" => match declared()? {
            (_, name, true) => Some(Definition { is_declaration: true, ..site.define("function", name) }),
            (name, ..) if site.node.kind() == "declaration" => Some(site.data(name)),
            _ => None,
        },
        "type_definition" => Some(site.define("type", declared()?.1)),
        "struct_specifier" | "union_specifier" => with_body("struct"),
        "class_specifier" => with_body("class"),
        "enum_specifier" => with_body("enum"),
        "namespace_definition" => site.named("module"),
        "alias_declaration" | "concept_definition" => site.named("type"),
        "preproc_def" | "preproc_function_def" => site.named("macro"),
        _ => None,
    }
}

pub fn c_sharp<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    site.named(match site.node.kind() {
        "class_declaration" | "record_declaration" => "class",
        "struct_declaration" => "struct",
        "interface_declaration" => "interface",
        "enum_declaration" => "enum",
        "delegate_declaration" => "type",
        "namespace_declaration" | "file_scoped_namespace_declaration" => "module",
        "method_declaration" | "constructor_declaration" | "destructor_declaration" => "method",
        "local_function_statement" => "function",
        "property_declaration" | "event_declaration" => "property",
        "indexer_declaration" => return Some(site.define("property", "this")),
        "operator_declaration" => {
            return Some(site.define("method", format!("operator{}", site.text(site.field("operator")?))));
        }
        "field_declaration" | "event_field_declaration" => {
            return Some(
                site.data(field(child(site.child(&["variable_declaration"])?, &["variable_declarator"])?, "name")?),
            );
        }
        _ => return None,
    })
}

pub fn ruby<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    let found = match site.node.kind() {
        "method" | "singleton_method" => site.named("function"),
        "class" => site.named("class"),
        "module" => site.named("module"),
        "assignment" => {
            Some(site.define("constant", site.text(site.field("left").filter(|left| left.kind() == "constant")?)))
        }
        _ => None,
    };
    // Comments come before the body node, so the signature is the first line.
    found.map(|found| Definition { body: None, ..found })
}

pub fn php<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    site.named(match site.node.kind() {
        "function_definition" => "function",
        "method_declaration" => "method",
        "class_declaration" => "class",
        "interface_declaration" => "interface",
        "trait_declaration" => "trait",
        "enum_declaration" => "enum",
        "namespace_definition" => "module",
        "const_declaration" => {
            return Some(site.define("constant", site.text(site.child(&["const_element"])?.named_child(0)?)));
        }
        "property_declaration" => {
            let name = site.text(site.child(&["property_element"])?.named_child(0)?);
            return Some(site.define("property", name.trim_start_matches('$')));
        }
        _ => return None,
    })
}

pub fn kotlin<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    match site.node.kind() {
        "function_declaration" => site.named("function"),
        "class_declaration" if site.child(&["interface"]).is_some() => site.named("interface"),
        "class_declaration" if site.child(&["enum_class_body"]).is_some() => site.named("enum"),
        "class_declaration" | "object_declaration" => site.named("class"),
        "secondary_constructor" => Some(site.define("method", "constructor")),
        "type_alias" => Some(site.define("type", site.text(site.field("type")?))),
        "property_declaration" => Some(site.data(site.child(&["variable_declaration"])?.named_child(0)?)),
        _ => None,
    }
}

pub fn swift<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    match site.node.kind() {
        "function_declaration" => site.named("function"),
        "protocol_function_declaration" => site.declared("method"),
        "init_declaration" => Some(site.define("method", "init")),
        "deinit_declaration" => Some(site.define("method", "deinit")),
        "subscript_declaration" => Some(site.define("method", "subscript")),
        "protocol_declaration" => site.named("interface"),
        "typealias_declaration" | "associatedtype_declaration" => site.named("type"),
        "property_declaration" => Some(site.data(site.field("name")?)),
        "class_declaration" => {
            let kind = match site.text(site.field("declaration_kind")?) {
                "struct" => "struct",
                "enum" => "enum",
                "extension" => "impl",
                _ => "class",
            };
            Some(site.define(kind, site.bare(site.field("name")?)))
        }
        _ => None,
    }
}

pub fn scala<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    site.named(match site.node.kind() {
        "function_definition" | "function_declaration" => "function",
        "class_definition" | "object_definition" => "class",
        "package_object" => "module",
        "trait_definition" => "trait",
        "enum_definition" => "enum",
        "type_definition" => "type",
        "given_definition" => "impl",
        "val_declaration" | "var_declaration" => "variable",
        "val_definition" | "var_definition" => {
            return Some(site.data(site.field("pattern").filter(|name| name.kind() == "identifier")?));
        }
        _ => return None,
    })
}

pub fn bash<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    match site.node.kind() {
        "function_definition" => site.named("function"),
        "variable_assignment" if site.parent.kind() == "program" => Some(site.data(site.field("name")?)),
        "declaration_command" if site.parent.kind() == "program" => {
            Some(site.data(field(site.child(&["variable_assignment"])?, "name")?))
        }
        _ => None,
    }
}

pub fn lua<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    let (name, value) = match site.node.kind() {
        "function_declaration" => return site.named("function").map(|found| Definition { body: None, ..found }),
        "assignment_statement" => {
            (site.child(&["variable_list"])?.named_child(0)?, site.child(&["expression_list"])?.named_child(0)?)
        }
        "field" => (site.field("name")?, site.field("value")?),
        _ => return None,
    };
    (value.kind() == "function_definition").then(|| site.define("function", site.text(name)))
}

/// In Elixir a definition is a call of a macro such as `def`.
pub fn elixir<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    let kind = match site.text(site.field("target").filter(|_| site.node.kind() == "call")?) {
        "defmodule" => "module",
        "defprotocol" => "interface",
        "defimpl" => "impl",
        "def" | "defp" | "defdelegate" | "defguard" | "defguardp" => "function",
        "defmacro" | "defmacrop" => "macro",
        _ => return None,
    };
    let mut head = site.child(&["arguments"])?.named_child(0)?;
    if head.kind() == "binary_operator" && field(head, "operator").is_some_and(|operator| operator.kind() == "when") {
        head = field(head, "left")?;
    }
    let name = field(head, "target").or(field(head, "operator")).unwrap_or(head);
    Some(Definition { body: site.child(&["do_block"]), ..site.define(kind, site.text(name)) })
}
