apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      selectableFields: [{jsonPath: .spec.colour}]
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations: [{rule: "size(self.?tags.orValue([])) + size(self.?env.orValue({})) < 4"}]
              properties:
                replicas: {type: integer, minimum: 0, maximum: 9, default: 1}
                colour: {type: string, enum: [red, blue]}
                host: {type: string, pattern: "^[a-z]+$", maxLength: 5}
                class:
                  type: string
                  x-kubernetes-validations: [{rule: self == oldSelf}]
                note: {type: string, nullable: true}
                port: {x-kubernetes-int-or-string: true}
                limits:
                  type: object
                  x-kubernetes-validations: [{rule: self.low <= self.high}]
                  properties: {low: {type: integer, default: 0}, high: {type: integer, default: 5}}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties: {name: {type: string}, number: {type: integer, default: 80}, open: {type: boolean}}
                tags: {type: array, maxItems: 9, x-kubernetes-list-type: set, items: {type: string}}
                args: {type: array, maxItems: 2, items: {type: string}}
                env: {type: object, additionalProperties: {type: string}}
                whole: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: integer}}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                replicas: {type: integer}
                selector: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items: {type: object, required: [type], properties: {type: {type: string}, status: {type: string}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  names: {kind: Gadget, plural: gadgets}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gizmos.example.com}
spec:
  group: example.com
  names: {kind: Gizmo, plural: gizmos}
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, properties: {both: {type: integer}, old: {type: integer, default: 1}}}}
    - name: v2
      served: true
      storage: false
      schema: {openAPIV3Schema: {type: object, properties: {both: {type: integer}, new: {type: integer}}}}
