//! Definitions in Java, Kotlin, Scala and C#.

use super::{Definition, Site, child, field};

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
            let mut cursor = site.node.walk();
            let declarators = site.node.children_by_field_name("declarator", &mut cursor);
            return site.all_data(declarators.filter_map(|declarator| field(declarator, "name")));
        }
        _ => return None,
    })
}

pub fn kotlin<'t>(site: &Site<'t>) -> Option<Definition<'t>> {
    match site.node.kind() {
        "function_declaration" => {
            let name = site.field("name")?;
            let receiver = site.child(&["user_type", "nullable_type"]).filter(|of| of.end_byte() <= name.start_byte());
            let receiver = receiver.map_or("", |of| site.bare(of).trim_end_matches('?'));
            Some(site.define("function", format!("{receiver}.{}", site.text(name))))
        }
        // The grammar reads an annotated `annotation class A` as the expression `annotation.class(A)`.
        "infix_expression" if site.text(site.node.named_child(1)?) == "class" => {
            Some(site.define("class", site.text(site.node.named_child(2)?)))
        }
        "class_declaration" if site.child(&["interface"]).is_some() => site.named("interface"),
        "class_declaration" if site.child(&["enum_class_body"]).is_some() => site.named("enum"),
        "class_declaration" | "object_declaration" => site.named("class"),
        "secondary_constructor" => Some(site.define("method", "constructor")),
        "type_alias" => Some(site.define("type", site.text(site.field("type")?))),
        "property_declaration" => Some(site.data(site.child(&["variable_declaration"])?.named_child(0)?)),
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
        "conversion_operator_declaration" => return Some(site.define("method", "operator")),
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
