//! Versions, round trips and migration.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, CustomResourceExt, Resource,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use trueup_testkit::{Fault, Match};
use trueup_webhook::{Review, Webhooks, deny, migrate};

use super::{Installed, sites::sites, until_ok};

fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
    installed: &Installed,
) -> Api<K> {
    Api::namespaced(installed.client.clone(), &installed.namespace)
}

mod versions {
    use super::*;

    sites!("versions.trueup.dev");

    #[tokio::test]
    async fn managers_of_three_versions_apply_to_one_object() {
        let installed = Installed::new(converting).await;
        let _replica = installed.run().await;
        let (first, second, third) =
            (api::<v1::Site>(&installed), api::<v2::Site>(&installed), api::<v3::Site>(&installed));
        let (user, mut wanted) = (PatchParams::apply("user"), site("a"));
        let sent = Patch::Apply(wanted.clone());
        until_ok(|| first.patch("a", &user, &sent)).await;
        let status = json!({"apiVersion": v2::Site::api_version(&()), "kind": "Site", "status": {"visits": 3}});
        second
            .patch_status("a", &PatchParams::apply("operator"), &Patch::Apply(status))
            .await
            .unwrap();
        let tls = json!({"apiVersion": v3::Site::api_version(&()), "kind": "Site", "spec": {"tls": true}});
        third.patch("a", &PatchParams::apply("security"), &Patch::Apply(tls)).await.unwrap();

        // The server now has the object converted without the user's fields, which its type requires.
        wanted.spec.port = 443;
        first.patch("a", &user, &Patch::Apply(wanted)).await.unwrap();
        first.create(&Default::default(), &site("b")).await.unwrap();
        let listed = third.list(&Default::default()).await.unwrap().items;
        assert_eq!(
            Value::from_iter(listed.iter().map(|site| json!([site.spec, site.status]))),
            json!([[{"names": ["shop"], "on": 443, "tls": true}, {"visits": 3}], [{"names": ["shop"], "on": 80, "tls": null}, null]])
        );
    }

    #[test]
    fn they_lose_nothing_of_each_other_and_have_one_hub() {
        converting().round_trips().run().unwrap();
        let error = converting().convert::<v2::Site, v1::Site>().round_trips().run().unwrap_err();
        assert!(error.to_string().ends_with("already convert by way of v2"), "{error}");
        assert!(converting().convert::<v1::Site, v2::Site>().round_trips().run().is_err());
        assert!(Webhooks::new().round_trips().run().is_err());
    }
}

mod lossy {
    use super::*;
    use crate::webhooks::sites::version;

    version!(v1, "lossy.trueup.dev", "v1", { pub port: u8, pub careless: bool });
    version!(v2, "lossy.trueup.dev", "v2", { pub port: u16, pub careless: bool });

    impl From<v1::Site> for v2::Site {
        fn from(v1::Site { metadata, spec, status }: v1::Site) -> Self {
            let metadata = if spec.careless { Default::default() } else { metadata };
            Self { metadata, spec: v2::Spec { port: spec.port.into(), careless: false }, status }
        }
    }

    impl TryFrom<v2::Site> for v1::Site {
        type Error = &'static str;

        fn try_from(v2::Site { metadata, spec, status }: v2::Site) -> Result<Self, &'static str> {
            assert_ne!(metadata.name.as_deref(), Some("panic"));
            let port = if metadata.name.as_deref() == Some("fail") {
                Err("no way")
            } else {
                Ok(spec.port as u8)
            }?;
            Ok(Self { metadata, spec: v1::Spec { port, careless: false }, status })
        }
    }

    fn converting() -> Webhooks {
        Webhooks::new().convert::<v1::Site, v2::Site>()
    }

    #[test]
    fn a_round_trip_loses_nothing_that_a_conversion_drops_and_names_what_fails() {
        let webhooks = converting();
        let why = webhooks.round_trips().run().unwrap_err().to_string();
        assert!(why.contains("must keep the object's metadata"), "{why}");
        webhooks
            .round_trips()
            .adjust(|site: &mut v1::Site| site.spec.careless = false)
            .run()
            .unwrap();
    }

    #[test]
    fn what_is_kept_comes_back_only_as_far_as_it_agrees_with_what_a_validator_saw() {
        for (port, restored) in [(257, 257), (443, 1)] {
            let [was, seen] = [(port, true), (1, false)]
                .map(|(port, careless)| json!({"spec": {"port": port, "careless": careless}}));
            let kept = json!({"v2": {"was": was, "seen": seen}}).to_string();
            let mut site = v1::Site::new("a", v1::Spec { port: 1, careless: false });
            site.metadata.annotations = Some([("trueup.dev/kept".into(), kept)].into());
            let site =
                trueup_webhook::direct::convert(&converting(), json!(site), "lossy.trueup.dev/v2");
            assert_eq!(site.unwrap()["spec"], json!({"port": restored, "careless": true}));
        }
    }

    #[tokio::test]
    async fn a_failure_names_its_object_and_a_field_that_is_newer_than_the_types_survives() {
        let installed = Installed::new(|| converting().mutate(|_: &mut ConfigMap| {})).await;
        let replica = installed.run().await;
        let convert = async |name: &str, spec: Value| {
            let object = json!({"apiVersion": "lossy.trueup.dev/v2", "kind": "Site", "metadata": {"name": name}, "spec": spec});
            let request = json!({"uid": "7", "desiredAPIVersion": "lossy.trueup.dev/v1", "objects": [object]});
            let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
            let (_, body) = installed.send(&replica, "POST /convert", &review.to_string()).await;
            serde_json::from_str::<Value>(&body).unwrap()["response"].take()
        };
        let spec = json!({"port": 1, "careless": false, "newer": {"a": [1]}});
        assert_eq!(convert("a", spec.clone()).await["convertedObjects"][0]["spec"], spec);
        for (name, spec, why) in [
            ("fail", spec.clone(), "cannot convert Site fail from v2 to v1: no way"),
            ("panic", spec, "the handler panicked"),
            (
                "a",
                json!({"port": "x", "careless": false}),
                "cannot convert Site a from v2 to v1: spec.port: invalid type",
            ),
            (
                "a",
                json!({"port": 1}),
                "cannot convert Site a from v2 to v1: spec: missing field `careless`",
            ),
        ] {
            let response = convert(name, spec).await;
            assert!(
                response["uid"] == "7"
                    && response["result"]["message"].as_str().unwrap().starts_with(why),
                "{response}"
            );
        }
        assert_eq!(replica.metric("controller_runtime_conversion_webhook_panics_total").await, 1.0);
    }
}

mod unknown {
    use trueup_webhook::direct::convert;

    use super::*;
    use crate::webhooks::sites::version;

    #[derive(Clone, Debug, PartialEq, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    pub struct Route {
        name: String,
    }

    version!(v1, "unknown.trueup.dev", "v1", { pub paths: Vec<super::Route>, pub port: u8 });
    version!(v2, "unknown.trueup.dev", "v2", { pub routes: Vec<super::Route>, pub listen: u16, pub tls: Option<bool> });

    impl From<v1::Site> for v2::Site {
        fn from(v1::Site { metadata, spec, status }: v1::Site) -> Self {
            Self {
                metadata,
                spec: v2::Spec { routes: spec.paths, listen: spec.port.into(), tls: None },
                status,
            }
        }
    }

    impl From<v2::Site> for v1::Site {
        fn from(v2::Site { metadata, spec, status }: v2::Site) -> Self {
            Self {
                metadata,
                spec: v1::Spec { paths: spec.routes, port: spec.listen as u8 },
                status,
            }
        }
    }

    #[test]
    fn what_the_other_version_or_the_types_lack_comes_back_unless_it_was_overwritten() {
        let webhooks = Webhooks::new().convert::<v1::Site, v2::Site>();
        let spec = json!({"routes": [{"name": "a", "newer": 1}, {"name": "b", "newer": 2}], "listen": 300, "tls": true});
        let site = json!({"apiVersion": "unknown.trueup.dev/v2", "kind": "Site", "metadata": {"name": "a"}, "spec": spec});
        let old = convert(&webhooks, site.clone(), "unknown.trueup.dev/v1").unwrap();
        // It is stored in clusters.
        let kept = json!({"v2": {
            "seen": {"spec": {"listen": 44, "routes": [{"name": "a"}, {"name": "b"}], "tls": null}},
            "was": {"spec": spec},
        }});
        assert_eq!(old["metadata"]["annotations"], json!({"trueup.dev/kept": kept.to_string()}));
        let back = |edit: Value| {
            let mut old = old.clone();
            json_patch::merge(&mut old, &edit);
            convert(&webhooks, old, "unknown.trueup.dev/v2").unwrap()
        };
        assert_eq!(back(json!({})), site);
        assert_eq!(
            back(
                json!({"spec": {"port": 80, "paths": [{"name": "c"}, {"name": "b"}, {"name": "a"}]}})
            )["spec"],
            json!({"routes": [{"name": "c"}, {"name": "b", "newer": 2}, {"name": "a", "newer": 1}], "listen": 80, "tls": true})
        );
        let forged =
            json!({"v2": {"seen": {"spec": {"listen": 44}}, "was": {"spec": {"listen": "x"}}}})
                .to_string();
        assert_eq!(
            back(json!({"metadata": {"annotations": {"trueup.dev/kept": forged}}}))["spec"]["listen"],
            44
        );
    }

    #[test]
    fn an_edit_of_a_field_that_the_types_lack_wins_over_what_was_kept() {
        let webhooks = Webhooks::new().convert::<v1::Site, v2::Site>();
        let spec = json!({"paths": [], "port": 1, "tier": "old"});
        let mut site = json!({"apiVersion": "unknown.trueup.dev/v1", "kind": "Site", "metadata": {"name": "a"}, "spec": spec});
        let mut last = "old";
        for (version, tier) in [("v2", "new"), ("v1", "third"), ("v2", "fourth")] {
            site = convert(&webhooks, site, &format!("unknown.trueup.dev/{version}")).unwrap();
            assert_eq!(site["spec"]["tier"], last);
            (site["spec"]["tier"], last) = (tier.into(), tier);
        }
    }
}

mod scaled {
    use super::*;

    sites!("scaled.trueup.dev");

    #[tokio::test]
    async fn a_validator_sees_the_scale_of_a_version_that_keeps_the_number_elsewhere() {
        let low = |review: Review<v2::Site>| match review.new.spec.listen {
            ..=1000 => trueup_webhook::allow(),
            _ => deny("spec.listen", "at most 1000"),
        };
        let mut crd = json!(v1::Site::crd());
        crd["spec"]["versions"][0]["subresources"]["scale"] =
            json!({"specReplicasPath": ".spec.port", "statusReplicasPath": ".status.visits"});
        let install = |all: &mut trueup::Installation| {
            all.crds.push(serde_json::from_value(crd.clone()).unwrap())
        };
        let installed = Installed::with(move || converting().validate(low), &[], install).await;
        let (_replica, first) = (installed.run().await, api::<v1::Site>(&installed));
        until_ok(async || first.create(&Default::default(), &site("a")).await).await;
        let scale = async |port: u16| {
            let patch = Patch::Merge(json!({"spec": {"replicas": port}}));
            first
                .patch_scale("a", &Default::default(), &patch)
                .await
                .map(drop)
                .map_err(|it| it.to_string())
        };
        let is_denied = |scaled: &Result<(), String>| {
            scaled.as_ref().is_err_and(|why| why.contains("at most 1000"))
        };
        _ = trueup_testkit::eventually(|| scale(1001), is_denied).await.unwrap();
        scale(1000).await.unwrap();
    }
}

mod deep {
    use super::*;

    sites!("deep.trueup.dev");

    #[tokio::test]
    async fn an_object_that_is_too_deep_to_decode_harms_no_other_and_loses_nothing() {
        let mut crd = json!(v1::Site::crd());
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
            ["free"] = json!({"x-kubernetes-preserve-unknown-fields": true});
        let install = |all: &mut trueup::Installation| {
            all.crds.push(serde_json::from_value(crd.clone()).unwrap())
        };
        let installed = Installed::with(converting, &[], install).await;
        let (_replica, second) =
            (installed.run().await, api::<kube::core::DeserializeGuard<v2::Site>>(&installed));
        until_ok(async || {
            api::<v1::Site>(&installed).create(&Default::default(), &site("good")).await
        })
        .await;

        let sites = kube::core::Request::new(api::<v1::Site>(&installed).resource_url());
        for levels in [125, 130] {
            let (name, free) = (levels.to_string(), "[".repeat(levels) + &"]".repeat(levels));
            let body = json!(site(&name))
                .to_string()
                .replace(r#""port":80"#, &format!(r#""port":80,"free":{free}"#));
            installed
                .client
                .request_text(sites.create(&Default::default(), body.into()).unwrap())
                .await
                .unwrap();
            let status = Patch::Merge(json!({"status": {"visits": 1}}));
            until_ok(async || second.patch_status(&name, &Default::default(), &status).await).await;
            let stored = installed
                .client
                .request_text(sites.get(&name, &Default::default()).unwrap())
                .await
                .unwrap();
            assert!(
                stored.contains(&format!(r#""free":{free},"#)) && !stored.contains("unconverted"),
                "{stored}"
            );
        }
        let listed = second.list(&Default::default()).await.unwrap().items;
        assert_eq!(Vec::from_iter(listed.iter().map(|site| site.0.is_ok())), [false, false, true]);
    }
}

mod migration {
    use super::*;
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

    sites!("migration.trueup.dev");

    #[tokio::test]
    async fn an_interrupted_migration_goes_on_and_leaves_nothing_in_the_old_version() {
        // The objects are older than a rule, which mustn't keep them from moving.
        let webhooks = || {
            converting().validate(
                trueup_webhook::Hook::new(|_: Review<v2::Site>| deny("", "no"))
                    .on([trueup_webhook::Operation::Update]),
            )
        };
        let mut installed =
            Installed::with(webhooks, &[], |all| all.crds.push(v1::Site::crd())).await;
        let replica = installed.run().await;
        let (first, second) = (api::<v1::Site>(&installed), api::<v2::Site>(&installed));
        for name in (0..20).map(|n| n.to_string()) {
            first
                .patch(&name, &PatchParams::apply("user"), &Patch::Apply(site(&name)))
                .await
                .unwrap();
        }
        let client = installed.proxy.client();
        let refusal = migrate::<v2::Site>(client.clone()).await.unwrap_err().to_string();
        assert!(refusal.contains("v2 is not its storage version"), "{refusal}");

        installed.installation.crds.clear();
        installed.apply(&[]).await;
        let stored = async || {
            installed.get("CustomResourceDefinition", v2::Site::crd_name()).await["status"]["storedVersions"].take()
        };
        let _lost =
            installed.proxy.inject(Match::writes().resource("sites").nth(5), Fault::Status(503));
        let failure = migrate::<v2::Site>(client.clone()).await.unwrap_err().to_string();
        assert!(failure.contains("1 of 20 objects were not written"), "{failure}");
        assert_eq!(stored().await, json!(["v1", "v2"]));

        assert_eq!(migrate::<v2::Site>(client.clone()).await.unwrap(), 20);
        assert_eq!(
            (stored().await, migrate::<v2::Site>(client).await.unwrap()),
            (json!(["v2"]), 0)
        );

        // With no webhook, and then no first version, only what is stored as the second can be read.
        drop(replica);
        let listed = second.list(&Default::default()).await.unwrap().items;
        assert!(
            listed.len() == 20
                && listed
                    .iter()
                    .all(|site| site.spec.hosts == ["shop"] && site.metadata.generation == Some(1))
        );
        let unconverted = Patch::Merge(json!({"spec": {"conversion": null}}));
        Api::<CustomResourceDefinition>::all(installed.plane.client())
            .patch(v2::Site::crd_name(), &Default::default(), &unconverted)
            .await
            .unwrap();
        installed.installation.crds.push(v2::Site::crd());
        installed.webhooks = Box::new(|| Webhooks::new().validate(|_: Review<v2::Site>| {}));
        installed.apply(&[]).await;
        let _replica = installed.run().await;
        let is_gone = |listed: &kube::Result<_>| matches!(listed, Err(kube::Error::Api(status)) if status.code == 404);
        _ = trueup_testkit::eventually(
            || async { first.list(&Default::default()).await.map(drop) },
            is_gone,
        )
        .await
        .unwrap();
        let wanted = Patch::Apply(v2::Site::new(
            "0",
            v2::Spec { hosts: vec!["new".into()], listen: 1, tls: None },
        ));
        let user = PatchParams::apply("user");
        until_ok(|| second.patch("0", &user, &wanted)).await;
    }
}
