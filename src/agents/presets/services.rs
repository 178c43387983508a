//! The model services that the built-in agents can use, with their hosts and credentials. `sandbox` opens those of
//! the service that an agent is configured for.

/// What an agent needs to reach one model service and to log in to it.
#[derive(Debug)]
pub struct ModelService {
    pub selected_by: ServiceSelector,
    /// The environment variables that the service reads. In a name, `*` matches any text.
    pub variables: &'static [&'static str],
    /// Credentials in the home folder, which the agent may read.
    pub files: &'static [&'static str],
    /// Variables that name further files with credentials.
    pub file_variables: &'static [&'static str],
    /// The service's hosts, with `{}` for the region. A wildcard there would also match names that anyone can register.
    pub hosts: &'static [&'static str],
    pub region_variables: &'static [&'static str],
    pub default_region: Option<&'static str>,
}

/// How to tell that an agent is configured to use a service.
#[derive(Debug)]
pub enum ServiceSelector {
    Always,
    /// One of these variables is true.
    Flag(&'static [&'static str]),
    /// The agent's settings name one of these providers.
    Provider(&'static [&'static str]),
}

pub(super) const EMPTY_SERVICE: ModelService = ModelService {
    selected_by: ServiceSelector::Always,
    variables: &[],
    files: &[],
    file_variables: &[],
    hosts: &[],
    region_variables: &[],
    default_region: None,
};

pub(super) const AWS: ModelService = ModelService {
    variables: &["AWS_*"],
    files: &[".aws"],
    file_variables: &[
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    ],
    hosts: &[
        "bedrock.{}.amazonaws.com",
        "bedrock-runtime.{}.amazonaws.com",
        "bedrock-mantle.{}.api.aws",
        "aws-external-anthropic.{}.api.aws",
        "sts.amazonaws.com",
        "sts.{}.amazonaws.com",
        "oidc.{}.amazonaws.com",
        "portal.sso.{}.amazonaws.com",
    ],
    region_variables: &["AWS_REGION", "AWS_DEFAULT_REGION"],
    default_region: Some("us-east-1"),
    ..EMPTY_SERVICE
};

pub(super) const GOOGLE_CLOUD: ModelService = ModelService {
    variables: &["GOOGLE_*", "GCLOUD_PROJECT", "CLOUDSDK_*", "CLOUD_ML_REGION", "VERTEX_*"],
    files: &[".config/gcloud"],
    file_variables: &["GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"],
    hosts: &[
        "aiplatform.googleapis.com",
        "{}-aiplatform.googleapis.com",
        "aiplatform.{}.rep.googleapis.com",
        "claude.googleapis.com",
        "oauth2.googleapis.com",
        "sts.googleapis.com",
        "iamcredentials.googleapis.com",
    ],
    region_variables: &["CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION", "VERTEX_LOCATION"],
    default_region: Some("us-east5"),
    ..EMPTY_SERVICE
};

pub(super) const AZURE: ModelService = ModelService {
    variables: &["AZURE_*"],
    files: &[".azure"],
    file_variables: &[
        "AZURE_CONFIG_DIR",
        "AZURE_FEDERATED_TOKEN_FILE",
        "AZURE_CLIENT_CERTIFICATE_PATH",
    ],
    hosts: &["{}.services.ai.azure.com", "{}.openai.azure.com", "login.microsoftonline.com"],
    region_variables: &["ANTHROPIC_FOUNDRY_RESOURCE", "AZURE_RESOURCE_NAME"],
    ..EMPTY_SERVICE
};

pub(super) const ANTHROPIC: ModelService = ModelService {
    variables: &["ANTHROPIC_*"],
    hosts: &["api.anthropic.com", "platform.claude.com", "console.anthropic.com"],
    ..EMPTY_SERVICE
};

pub(super) const OPENAI: ModelService = ModelService {
    variables: &["OPENAI_*"],
    hosts: &["api.openai.com", "auth.openai.com", "chatgpt.com"],
    ..EMPTY_SERVICE
};

pub(super) const GEMINI_API: ModelService = ModelService {
    variables: &["GEMINI_*", "GOOGLE_*"],
    hosts: &[
        "generativelanguage.googleapis.com",
        "cloudcode-pa.googleapis.com",
        "oauth2.googleapis.com",
    ],
    ..EMPTY_SERVICE
};

/// The services of an agent that works with many vendors, and names its models as `PROVIDER/MODEL`.
pub(super) const PROVIDERS: &[ModelService] = &[
    ModelService { selected_by: ServiceSelector::Provider(&["anthropic"]), ..ANTHROPIC },
    ModelService { selected_by: ServiceSelector::Provider(&["openai"]), ..OPENAI },
    ModelService { selected_by: ServiceSelector::Provider(&["google"]), ..GEMINI_API },
    ModelService { selected_by: ServiceSelector::Provider(&["amazon-bedrock"]), ..AWS },
    ModelService { selected_by: ServiceSelector::Provider(&["azure"]), ..AZURE },
    ModelService {
        selected_by: ServiceSelector::Provider(&["google-vertex", "google-vertex-anthropic"]),
        ..GOOGLE_CLOUD
    },
    ModelService {
        selected_by: ServiceSelector::Provider(&["openrouter"]),
        variables: &["OPENROUTER_API_KEY"],
        hosts: &["openrouter.ai"],
        ..EMPTY_SERVICE
    },
];
