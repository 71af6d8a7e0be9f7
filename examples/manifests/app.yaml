apiVersion: trueup.dev/v1alpha1
kind: App
metadata:
  name: shop
spec:
  resources:
    - apiVersion: v1
      kind: ConfigMap
      metadata:
        name: shop-pages
      data:
        index.html: Open for business.
    - apiVersion: v1
      kind: Service
      metadata:
        name: shop
      spec:
        selector:
          app: shop
        ports:
          - port: 80
    - apiVersion: v1
      kind: Pod
      metadata:
        name: shop
        labels:
          app: shop
      spec:
        containers:
          - name: nginx
            image: nginx:1.27
            volumeMounts:
              - name: pages
                mountPath: /usr/share/nginx/html
        volumes:
          - name: pages
            configMap:
              name: shop-pages
