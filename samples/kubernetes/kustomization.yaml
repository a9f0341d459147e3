# Build and push the image, name it below, and then:
#   kubectl create secret generic foopipes --from-literal=FOOPIPES_ADMIN_TOKEN="$(openssl rand -hex 24)"
#   kubectl apply -k .
resources: [resources.yaml]
images:
  - { name: foopipes, newName: registry.example.com/foopipes }
configMapGenerator:
  - name: foopipes
    files: [foopipes.yml]
    # The daemon reloads an edit by itself, so the pod need not be replaced.
    options: { disableNameSuffixHash: true }
