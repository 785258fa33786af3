/// Declares a custom resource around a spec from `topicveil-rules`, once in a module.
///
/// `derive(CustomResource)` must sit on the spec itself, and that crate knows nothing of kube. So
/// the derive runs on a private newtype, and the public type takes its names and its CRD from that.
macro_rules! resource {
    ($(#[$kube:meta])* pub struct $name:ident { spec: $spec:ty, status: $status:ty }) => {
        mod derived {
            use super::*;

            #[derive(
                kube::CustomResource, Clone, Debug,
                serde::Serialize, serde::Deserialize, schemars::JsonSchema,
            )]
            #[kube(group = "topicveil.dev", version = "v1alpha1", category = "topicveil")]
            $(#[$kube])*
            #[serde(transparent)]
            pub struct Spec($spec);
        }

        #[doc = concat!("The resource whose spec is a [`", stringify!($spec), "`].")]
        #[derive(Clone, Debug, PartialEq, serde::Deserialize)]
        pub struct $name {
            pub metadata: kube::core::ObjectMeta,
            pub spec: $spec,
            pub status: Option<$status>,
        }

        const _: () = {
            use std::borrow::Cow;

            use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
            use kube::core::object::{HasSpec, HasStatus};
            use kube::core::{ApiResource, CustomResourceExt, ObjectMeta, Resource};
            use serde::ser::SerializeStruct;

            type Derived = derived::$name;

            impl $name {
                pub fn new(name: &str, spec: $spec) -> Self {
                    let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
                    Self { metadata, spec, status: None }
                }
            }

            impl serde::Serialize for $name {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    let fields = 4 + usize::from(self.status.is_some());
                    let mut object = serializer.serialize_struct(stringify!($name), fields)?;
                    object.serialize_field("apiVersion", &Self::api_version(&()))?;
                    object.serialize_field("kind", &Self::kind(&()))?;
                    object.serialize_field("metadata", &self.metadata)?;
                    object.serialize_field("spec", &self.spec)?;
                    if let Some(status) = &self.status {
                        object.serialize_field("status", status)?;
                    }
                    object.end()
                }
            }

            impl schemars::JsonSchema for $name {
                fn schema_name() -> Cow<'static, str> { Derived::schema_name() }
                fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                    Derived::json_schema(generator)
                }
            }

            impl Resource for $name {
                type DynamicType = ();
                type Scope = <Derived as Resource>::Scope;

                fn group(unit: &()) -> Cow<'_, str> { Derived::group(unit) }
                fn version(unit: &()) -> Cow<'_, str> { Derived::version(unit) }
                fn kind(unit: &()) -> Cow<'_, str> { Derived::kind(unit) }
                fn plural(unit: &()) -> Cow<'_, str> { Derived::plural(unit) }
                fn meta(&self) -> &ObjectMeta { &self.metadata }
                fn meta_mut(&mut self) -> &mut ObjectMeta { &mut self.metadata }
            }

            impl CustomResourceExt for $name {
                fn crd() -> CustomResourceDefinition { Derived::crd() }
                fn crd_name() -> &'static str { Derived::crd_name() }
                fn api_resource() -> ApiResource { Derived::api_resource() }
                fn shortnames() -> &'static [&'static str] { Derived::shortnames() }
            }

            impl HasSpec for $name {
                type Spec = $spec;

                fn spec(&self) -> &$spec { &self.spec }
                fn spec_mut(&mut self) -> &mut $spec { &mut self.spec }
            }

            impl HasStatus for $name {
                type Status = $status;

                fn status(&self) -> Option<&$status> { self.status.as_ref() }
                fn status_mut(&mut self) -> &mut Option<$status> { &mut self.status }
            }
        };
    };
}
pub(crate) use resource;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{KafkaConnection, PiiRule};

    #[test]
    fn a_resource_is_written_as_it_was_read() {
        let mut object = json!({
            "apiVersion": "topicveil.dev/v1alpha1",
            "kind": "KafkaConnection",
            "metadata": {"name": "default"},
            "spec": {"bootstrap": ["kafka:9092"]},
        });
        for status in [None, Some(json!({"conditions": []}))] {
            if let Some(status) = status {
                object["status"] = status;
            }
            let read: KafkaConnection = serde_json::from_value(object.clone()).unwrap();
            assert_eq!(json!(read), object);
        }
    }

    #[test]
    fn a_resource_has_the_path_of_its_definition() {
        assert_eq!(
            <PiiRule as kube::Resource>::url_path(&(), Some("shop")),
            "/apis/topicveil.dev/v1alpha1/namespaces/shop/piirules"
        );
    }
}
