/// Something that every run is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// No more objects of an owner are created, deleted or alive at once than in the quiet run.
    Surplus,
    /// Each step ends in the state that it ends in in the quiet run.
    EndState,
    /// A restart, a relist or a nudge at rest changes nothing that the operator has made.
    Rewrites,
    /// At rest the operator isn't retrying a request that the server will never take.
    Refusals,
    /// In the end no finalizer holds a deleted object.
    Finalizers,
    /// Nothing panics, and the operator doesn't end unless a fault has struck.
    Panics,
    /// Every request is within the operator's RBAC rules.
    Rights,
    /// Two runs of one seed make the same requests at the same times.
    Determinism,
    /// What [`Sim::always`](crate::Sim::always) and [`Sim::during`](crate::Sim::during) say.
    Always,
    /// What [`Sim::eventually`](crate::Sim::eventually) says.
    Eventually,
    /// The cluster comes to rest after each step. It can't be skipped.
    Quiet,
    /// The model knows what the real server would do with every request. It can't be skipped.
    Modelled,
    /// The test's own CRDs, objects and settings are valid. It can't be skipped.
    Setup,
    /// The operator deletes a claim or a Secret only in a step that changes one of the test's own
    /// objects, and doesn't then make it again.
    DataLoss,
    /// In the end no child is left that its root's passes no longer name.
    Leftovers,
    /// After a step that is only [`upheave`](crate::upheave), the root has the children that it had,
    /// none is made again, and it is as `Ready` and `Reconciled` as it was. If it was orphaned, it is
    /// gone and they are there.
    Survival,
}

impl Check {
    /// Whether a run can go on without it.
    pub(crate) fn is_optional(self) -> bool {
        !matches!(self, Self::Quiet | Self::Modelled | Self::Setup)
    }
}
