//! RBAC, as the server's authorizer has it.

use k8s_openapi::api::rbac::v1::PolicyRule;
use trueup::rbac::Rules;

use crate::model::Call;

/// `verb` is the call's own, or `create` for an apply that makes its object.
pub fn allows(rules: &Rules, call: &Call, verb: &str) -> bool {
    let lists = |list: &Option<Vec<String>>, wanted: &str| {
        list.iter().flatten().any(|item| item == wanted || item == "*")
    };
    let mut terms = call.parameter("fieldSelector").split(',');
    let selected = terms
        .find_map(|term| term.strip_prefix("metadata.name="))
        .map(|name| name.trim_start_matches('='));
    let name = if call.name.is_empty() { selected.unwrap_or_default() } else { &call.name };
    let covers = |rule: &PolicyRule| {
        let names = rule.resource_names.as_deref().unwrap_or_default();
        rule.verbs.iter().any(|granted| granted == verb || granted == "*")
            && lists(&rule.api_groups, call.group())
            && (lists(&rule.resources, &call.full_resource())
                || lists(&rule.resources, &format!("*/{}", call.subresource)))
            && (names.is_empty() || names.iter().any(|granted| granted == name))
    };
    call.resource.is_empty()
        || rules
            .cluster
            .iter()
            .chain(rules.namespaces.get(&call.namespace).into_iter().flatten())
            .any(covers)
}
