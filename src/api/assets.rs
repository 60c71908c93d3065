//! The files that are built into the binary.

use axum::{
    Router,
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const POLICY: &str = "default-src 'self'; img-src 'self' data:; connect-src 'self' ws: wss:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

const FILES: &[(&str, &str, &str)] = &[
    ("/sidefetch.js", SCRIPT, include_str!("../../clients/browser/dist/sidefetch.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
    ("/assets/theme.css", STYLE, include_str!("../../assets/theme.css")),
    ("/assets/account.js", SCRIPT, include_str!("../../assets/account.js")),
    ("/assets/account.css", STYLE, include_str!("../../assets/account.css")),
    ("/assets/demo.js", SCRIPT, include_str!("../../assets/demo.js")),
    ("/assets/demo.css", STYLE, include_str!("../../assets/demo.css")),
    ("/assets/dashboard.js", SCRIPT, include_str!("../../assets/dashboard.js")),
    ("/assets/dashboard.css", STYLE, include_str!("../../assets/dashboard.css")),
];

pub fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CACHE_CONTROL, "max-age=300"),
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        ];
        routes.route(path, get(async move || (headers, text)))
    })
}

pub fn page(html: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, html).into_response()
}
