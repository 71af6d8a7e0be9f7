package main

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// patchStatus writes every field, zeros included, and cannot conflict as an update of a cached object can.
func patchStatus(ctx context.Context, c client.Client, object client.Object, status any) error {
	patch, err := json.Marshal([]any{map[string]any{"op": "add", "path": "/status", "value": status}})
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(c.Status().Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch)))
}
