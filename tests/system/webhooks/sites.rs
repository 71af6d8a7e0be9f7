//! A kind with three versions. A CRD has one conversion webhook, so each test has a group of its own.

macro_rules! sites {
    ($group:literal) => {
        $crate::webhooks::sites::version!(v1, $group, "v1", { pub host: String, pub port: u16 });
        $crate::webhooks::sites::version!(v2, $group, "v2", { pub hosts: Vec<String>, pub listen: u16, pub tls: Option<bool> });
        $crate::webhooks::sites::version!(v3, $group, "v3", { pub names: Vec<String>, pub on: u16, pub tls: Option<bool> });

        impl From<v1::Site> for v2::Site {
            fn from(v1::Site { mut metadata, spec, status }: v1::Site) -> Self {
                let kept = metadata.annotations.as_mut().and_then(|all| all.remove("kept"));
                let (others, tls): (Option<Vec<String>>, _) =
                    kept.and_then(|kept| serde_json::from_str(&kept).ok()).unwrap_or((Some(Vec::new()), None));
                let hosts = others.map(|others| [vec![spec.host], others].concat()).unwrap_or_default();
                Self { metadata, spec: v2::Spec { hosts, listen: spec.port, tls }, status }
            }
        }

        impl From<v2::Site> for v1::Site {
            fn from(v2::Site { mut metadata, spec, status }: v2::Site) -> Self {
                if spec.hosts.len() != 1 || spec.tls.is_some() {
                    let kept = serde_json::json!([spec.hosts.get(1..), spec.tls]).to_string();
                    metadata.annotations.get_or_insert_default().insert("kept".into(), kept);
                }
                let host = spec.hosts.into_iter().next().unwrap_or_default();
                Self { metadata, spec: v1::Spec { host, port: spec.listen }, status }
            }
        }

        impl From<v3::Site> for v2::Site {
            fn from(v3::Site { metadata, spec, status }: v3::Site) -> Self {
                Self { metadata, spec: v2::Spec { hosts: spec.names, listen: spec.on, tls: spec.tls }, status }
            }
        }

        impl From<v2::Site> for v3::Site {
            fn from(v2::Site { metadata, spec, status }: v2::Site) -> Self {
                Self { metadata, spec: v3::Spec { names: spec.hosts, on: spec.listen, tls: spec.tls }, status }
            }
        }

        fn converting() -> trueup_webhook::Webhooks {
            trueup_webhook::Webhooks::new().convert::<v1::Site, v2::Site>().convert::<v3::Site, v2::Site>()
        }

        fn site(name: &str) -> v1::Site {
            v1::Site::new(name, v1::Spec { host: "shop".into(), port: 80 })
        }
    };
}

macro_rules! version {
    ($module:ident, $group:literal, $version:literal, $fields:tt) => {
        mod $module {
            use $crate::webhooks::sites::Status;

            #[derive(kube::CustomResource, Clone, Debug, PartialEq, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
            #[kube(group = $group, version = $version, kind = "Site", namespaced, status = "Status", derive = "PartialEq")]
            pub struct Spec $fields
        }
    };
}

pub(super) use sites;
pub(super) use version;

#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    serde::Deserialize,
    serde::Serialize,
    schemars::JsonSchema
)]
pub struct Status {
    pub visits: Option<u32>,
}
