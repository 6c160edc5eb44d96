// An authorization server at which people sign in: open registration, PKCE, and refresh tokens that rotate.
import Provider from "oidc-provider";

const port = Number(process.argv[2]);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  scopes: ["openid", "offline_access", "orders"],
  clients: [
    {
      client_id: "shop-app",
      client_secret: "shop secret+/%",
      application_type: "native",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback"],
    },
  ],
  pkce: { required: () => true },
  rotateRefreshToken: true,
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, resource) => ({ audience: resource, scope: "orders", accessTokenFormat: "jwt" }),
    },
  },
});

provider.listen(port, "127.0.0.1");
