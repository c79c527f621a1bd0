//! The admin API's OpenAPI document.

use utoipa::{
    OpenApi, ToSchema,
    openapi::{
        Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use super::{backup, bans, keys, reports, rooms, usage};

#[derive(OpenApi)]
#[openapi(
    info(title = "Tidegate admin", description = "Bans, the rollback switch, grants, usage, and single keys."),
    paths(
        super::health, super::readiness, bans::list, bans::ban, bans::lift, bans::mode, bans::set_mode, keys::grant,
        keys::revoke, usage::export, keys::inspect, keys::reset, keys::overrides, keys::set_override, keys::remove_override,
        backup::download, reports::metrics, reports::status,
        rooms::list, rooms::show, rooms::pause, rooms::close, rooms::resume, rooms::resize, rooms::reset,
        rooms::rotate_keys, rooms::tickets,
    ),
    components(schemas(Problem)),
    security(("token" = [])),
)]
struct Admin;

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes")]
struct Problem {
    /// `invalid_request`, `unauthorized`, `forbidden`, `not_found`, `conflict` or `store_unavailable`.
    error: String,
    /// What is wrong.
    message: String,
}

pub(super) fn document() -> String {
    let mut document = Admin::openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    let problem = ResponseBuilder::new()
        .description("Nothing was changed, unless the status is 503; then repeat the call, for a grant or a revocation only if it has an id")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    let calls = document.paths.paths.iter_mut().filter(|(path, _)| path.starts_with("/v1/"));
    for operation in
        calls.flat_map(|(_, item)| [&mut item.get, &mut item.post, &mut item.put]).flatten()
    {
        operation.responses.responses.insert("default".into(), problem.clone().into());
    }
    document.to_json().expect("it is plain data")
}
