//! How a restore, a move, a replace and an orphaning delete are played.

use std::time::Instant;

use serde_json::json;
use trueup_judge::{Difference, Upheaval};

use super::state::Run;
use crate::{Backup, Result};

impl Run<'_> {
    /// Strikes each custom resource of the steps so far, and returns how they have suffered.
    pub(super) async fn upheave(&mut self, upheaval: Upheaval) -> Result<Vec<Difference>> {
        let mut backups = Vec::new();
        self.observer.sync(None, &self.scenario.ignored).await?;
        for root in self.recording().roots(u64::MAX) {
            backups.push(Backup::take(&self.cluster.plane, &json!(*root.judged().object)).await?);
        }
        self.strikes.push(Instant::now());
        self.mark(format!("the {upheaval} begins"));
        for backup in &backups {
            backup.strike(upheaval, &self.cluster.plane).await?;
        }
        if upheaval.resettles() {
            self.kill().await?;
            for backup in &mut backups {
                *backup = backup.resettle(upheaval, &self.cluster.plane, false).await?;
            }
            self.launch().await?;
        }
        loop {
            self.quiet(self.quiet_period(), self.scenario.timeout).await?;
            let mut casualties = Vec::new();
            for backup in &backups {
                casualties.extend(backup.casualties(upheaval, &self.cluster.plane).await?);
            }
            let is_late = self.strikes[0].elapsed() > self.scenario.timeout + self.patience();
            if casualties.is_empty() || is_late || self.observer.silence() >= self.patience() {
                return Ok(casualties);
            }
            self.until(self.scenario.quiet, |_| false).await?;
        }
    }
}
