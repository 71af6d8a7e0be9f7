//! The least that any client must do to follow the pods: it lists and watches them, and looks at none.

use anyhow::Result;
use http::Request;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use trueup_protobuf::{CONTENT_TYPE, ListReader};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = Client::try_default().await?;
    loop {
        let mut token = String::new();
        let version = loop {
            let mut reader = ListReader::default();
            let mut page = get(&client, &format!("limit=500&continue={token}")).await?;
            while let Some(frame) = page.frame().await {
                reader.push(frame?.data_ref().map_or(&[], |chunk| chunk), |_| ())?;
            }
            let meta = reader.finish()?;
            token = meta.continue_token;
            if token.is_empty() {
                break meta.resource_version;
            }
        };
        let mut watch = get(&client, &format!("watch=true&resourceVersion={version}")).await?;
        while watch.frame().await.transpose()?.is_some() {}
    }
}

async fn get(client: &Client, query: &str) -> Result<Body> {
    let request = Request::get(format!("/api/v1/pods?{query}")).header("accept", CONTENT_TYPE);
    Ok(client.send(request.body(Body::empty())?).await?.into_body())
}
