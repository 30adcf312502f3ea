use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($variant:ident = $name:literal,)*) => {
        /// The stable name of a kind of problem.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Code { $(#[serde(rename = $name)] $variant,)* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

codes! {
    // Config
    ConfigUnreadable = "config-unreadable",
    ConfigSyntax = "config-syntax",
    UnknownKey = "unknown-key",
    MissingKey = "missing-key",
    BadValue = "bad-value",
    MissingVariable = "missing-variable",
    ShortKey = "short-key",
    BadPattern = "bad-pattern",
    BadCondition = "bad-condition",
    BadPath = "bad-path",
    BadReference = "bad-reference",
    UnknownSink = "unknown-sink",
    Usage = "usage",
    ReloadRefused = "reload-refused",
    RestartNeeded = "restart-needed",
    NotImported = "not-imported",

    // Rules
    UnknownTable = "unknown-table",
    UnknownColumn = "unknown-column",
    UnmatchedPattern = "unmatched-pattern",
    UnlistedColumn = "unlisted-column",
    UnknownMask = "unknown-mask",
    MaskRefused = "mask-refused",
    MaskOutputs = "mask-outputs",
    IdentityOmitted = "identity-omitted",
    IdentityNotDeterministic = "identity-not-deterministic",
    IdentityReads = "identity-reads",
    UniqueCollision = "unique-collision",
    ForeignKeyMismatch = "foreign-key-mismatch",
    TypeMismatch = "type-mismatch",
    ValueTooLong = "value-too-long",
    NullInNotNull = "null-in-not-null",
    UnchangedInput = "unchanged-input",
    MissingIndex = "missing-index",
    SubsetBroken = "subset-broken",

    // Changes to the schema or the rules
    NewColumn = "new-column",
    ColumnMoved = "column-moved",
    HiddenValue = "hidden-value",
    RulesChanged = "rules-changed",
    ChangeAccepted = "change-accepted",
    ShapeUnknown = "shape-unknown",
    TableLeftOut = "table-left-out",
    TableGone = "table-gone",
    TableSuspended = "table-suspended",
    StaleRows = "stale-rows",
    CatalogChanged = "catalog-changed",

    // The source
    SourceUnreachable = "source-unreachable",
    SourceFailed = "source-failed",
    SourceProtocol = "source-protocol",
    AuthenticationFailed = "authentication-failed",
    TlsFailed = "tls-failed",
    UnsupportedServer = "unsupported-server",
    WalLevel = "wal-level",
    MissingPrivilege = "missing-privilege",
    RowSecurity = "row-security",
    NoReplicaIdentity = "no-replica-identity",
    PartitionIdentity = "partition-identity",
    PartitionNotFollowed = "partition-not-followed",
    PublicationUnusable = "publication-unusable",
    PublicationPartial = "publication-partial",
    SlotInUse = "slot-in-use",
    SlotUnknown = "slot-unknown",
    SlotUnusable = "slot-unusable",
    SlotWaiting = "slot-waiting",
    StandbySetting = "standby-setting",
    NoFreeSlot = "no-free-slot",
    Gap = "gap",
    InvalidEncoding = "invalid-encoding",
    RowTooLarge = "row-too-large",
    NotSampled = "not-sampled",

    // Masks
    PluginInvalid = "plugin-invalid",
    MaskFailed = "mask-failed",
    PluginToolchain = "plugin-toolchain",
    PluginBuild = "plugin-build",
    PluginTest = "plugin-test",
    PluginUnmasked = "plugin-unmasked",
    GuaranteeExhausted = "guarantee-exhausted",
    GuaranteeUnfit = "guarantee-unfit",
    MappingsUnusable = "mappings-unusable",

    // `copy`
    IncrementalUnfit = "incremental-unfit",
    ShardFailed = "shard-failed",
    CopyStopped = "copy-stopped",

    // What `verify` finds
    SinkDiffers = "sink-differs",
    SinkBehind = "sink-behind",
    SinkSlow = "sink-slow",

    // `views`
    NoView = "no-view",
    ViewDiffers = "view-differs",

    // What `audit` finds
    PersonalData = "personal-data",

    // Watermarks
    WatermarkRefused = "watermark-refused",
    TraceUnreadable = "trace-unreadable",
    NoWatermark = "no-watermark",

    // Sinks, state and the process
    SinkFailed = "sink-failed",
    TargetUnreachable = "target-unreachable",
    TargetIsSource = "target-is-source",
    TargetNotEmpty = "target-not-empty",
    TargetMismatch = "target-mismatch",
    TargetLeftOut = "target-left-out",
    TargetRole = "target-role",
    TargetRejected = "target-rejected",
    TargetConflict = "target-conflict",
    TargetSchema = "target-schema",
    TargetStale = "target-stale",
    TargetRefused = "target-refused",
    BadTopic = "bad-topic",
    MessageTooLarge = "message-too-large",
    SchemaRefused = "schema-refused",
    ValueUnsupported = "value-unsupported",
    SinkInUse = "sink-in-use",
    DiskFull = "disk-full",
    Stalled = "stalled",
    StateUnusable = "state-unusable",
    StateInUse = "state-in-use",
    ListenFailed = "listen-failed",
    DemoFailed = "demo-failed",
    Internal = "internal",
}

impl Code {
    /// Whether waiting and starting again can help.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::SourceUnreachable
                | Self::CatalogChanged
                | Self::DiskFull
                | Self::SinkSlow
                | Self::Stalled
                | Self::TargetUnreachable
                | Self::TargetSchema
        )
    }
}
