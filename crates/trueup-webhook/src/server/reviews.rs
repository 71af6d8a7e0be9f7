//! From a review's bytes to its answer's. All of it runs on a thread that may block.

use std::{
    panic::resume_unwind,
    sync::{Arc, LazyLock, OnceLock},
};

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::runtime::{Builder, Handle, Runtime};
use trueup::{text::printable, trim_managed_fields};

use super::body::{MIB, Refusal};
use crate::{
    Verdict, Webhooks,
    admission::{Admitter, Asked, Subject},
    conversion::deep,
    stores::Stores,
};

const ADMISSION: [&str; 2] = ["admission.k8s.io/v1", "AdmissionReview"];
const CONVERSION: [&str; 2] = ["apiextensions.k8s.io/v1", "ConversionReview"];
/// More than the API server takes in a request. Decoded, an object can be sixteen times its size.
pub const LONGEST_OBJECT: usize = 4 * MIB;
/// Larger objects are converted one at a time: free-form JSON, such as a kept field, can decode to a
/// hundred times its size.
const LONGEST_AMONG_OTHERS: usize = 16 << 10;

/// One request.
pub struct Call {
    pub webhooks: Arc<Webhooks>,
    pub stores: Arc<Stores>,
    pub client: kube::Client,
    /// Its position among the hooks. A conversion has none.
    pub hook: Option<usize>,
    /// Set before the handler runs, for an answer in case that gives none.
    pub subject: OnceLock<Subject>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<R> {
    api_version: String,
    kind: String,
    request: R,
}

#[derive(Deserialize)]
struct Batch<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    api_version: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

impl Call {
    pub fn answer(&self, body: &[u8]) -> Result<String, Refusal> {
        let Some(admitter) = self.admitter() else { return self.convert(open(CONVERSION, body)?) };
        let asked: Asked<'_> = open(ADMISSION, body)?;
        let subject = self.subject.get_or_init(|| asked.subject());
        // Versions that have no conversion are alike.
        let convert = |mut object: Value, api_version: &str| match self.webhooks.conversion(&object)
        {
            Ok(conversion) => conversion.convert(&object, api_version),
            Err(_) => {
                object["apiVersion"] = api_version.into();
                Ok(object)
            }
        };
        let outcome = match asked.kind.kind == "Scale" && admitter.is_for_scale() {
            true => admitter.judge_scale(asked, &convert, &self.stores, &self.client),
            false => admitter.judge(&asked, &self.stores),
        };
        Ok(enclose(ADMISSION, admitter.response(subject, outcome)))
    }

    /// The answer to a call whose handler gave none.
    pub fn failure(&self, code: StatusCode, why: String) -> Result<String, Refusal> {
        let Some(subject) = self.subject.get() else { return Err((code, why)) };
        Ok(match self.admitter() {
            Some(admitter) => enclose(
                ADMISSION,
                admitter.response(subject, Verdict::failure(code.as_u16(), why).into()),
            ),
            None => {
                tracing::warn!(why, "a conversion failed");
                let result = json!({"status": "Failure", "message": printable(&why)});
                enclose(CONVERSION, json!({"uid": subject.uid, "result": result}))
            }
        })
    }

    pub fn admitter(&self) -> Option<&Admitter> {
        self.hook.map(|position| &self.webhooks.hooks[position].admitter)
    }

    /// A batch can be a whole list, so only one of its objects is decoded at a time.
    fn convert(&self, Batch { uid, api_version, objects }: Batch<'_>) -> Result<String, Refusal> {
        self.subject.get_or_init(|| Subject { uid: uid.clone(), name: String::new() });
        if objects.iter().any(|object| object.get().len() > LONGEST_OBJECT) {
            let why = format!("an object is larger than {} MiB", LONGEST_OBJECT / MIB);
            return self.failure(StatusCode::PAYLOAD_TOO_LARGE, why);
        }
        let mut response = opening(CONVERSION)
            + &format!(
                r#"{{"uid":{},"result":{{"status":"Success"}},"convertedObjects":["#,
                json!(uid)
            );
        for (position, object) in objects.into_iter().enumerate() {
            match self.convert_one(object.get(), &api_version) {
                Ok(converted) => {
                    response.extend([if position == 0 { "" } else { "," }, &converted])
                }
                Err(why) => return self.failure(StatusCode::BAD_REQUEST, why),
            }
        }
        Ok(response + "]}}")
    }

    fn convert_one(&self, json: &str, api_version: &str) -> Result<String, String> {
        // One thread, since an allocator keeps what each thread has freed.
        static LARGE: LazyLock<Runtime> = LazyLock::new(|| {
            let runtime = Builder::new_current_thread().max_blocking_threads(1).build();
            runtime.expect("a runtime with no drivers needs nothing")
        });
        if json.len() <= LONGEST_AMONG_OTHERS {
            return converted(&self.webhooks, json, api_version);
        }
        let (webhooks, json, version) =
            (self.webhooks.clone(), json.to_owned(), api_version.to_owned());
        let task = LARGE.spawn_blocking(move || converted(&webhooks, &json, &version));
        Handle::current().block_on(task).unwrap_or_else(|error| resume_unwind(error.into_panic()))
    }
}

fn converted(webhooks: &Webhooks, json: &str, api_version: &str) -> Result<String, String> {
    let object = deep::decode(&String::from_utf8_lossy(&trim_managed_fields(json.as_bytes())))
        .map_err(|error| format!("cannot read an object: {error}"))?;
    let converted = webhooks.conversion(&object)?.convert_somehow(object, api_version)?;
    deep::encode(converted).map_err(|error| error.to_string())
}

fn open<'a, R: Deserialize<'a>>(
    [api_version, kind]: [&str; 2],
    body: &'a [u8],
) -> Result<R, Refusal> {
    let refusal = |why: String| {
        (StatusCode::BAD_REQUEST, format!("expected {kind} in {api_version}, but {why}"))
    };
    match serde_json::from_slice::<Envelope<R>>(body) {
        Ok(envelope) if envelope.api_version == api_version && envelope.kind == kind => {
            Ok(envelope.request)
        }
        Ok(other) => {
            Err(refusal(format!("this is {:.64} in {:.64}", other.kind, other.api_version)))
        }
        Err(error) => Err(refusal(format!("{:.256}", error.to_string()))),
    }
}

fn enclose(review: [&str; 2], response: Value) -> String {
    format!("{}{response}}}", opening(review))
}

fn opening([api_version, kind]: [&str; 2]) -> String {
    format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}","response":"#)
}
