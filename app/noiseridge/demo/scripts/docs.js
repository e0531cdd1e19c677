// The API browser. The server is this page's directory, which includes any prefix of a proxy.
const response = await fetch("openapi.json");
const servers = [{ url: new URL(".", location.href).href.replace(/\/$/, "") }];
const spec = { ...(await response.json()), servers };

// The validator badge is disabled because it would call another host.
SwaggerUIBundle({ spec, dom_id: "#api", validatorUrl: null });
