// An OpenID provider on loopback. Any login works, and is the name of that person's only group.

import { createServer } from "node:http";
import Provider from "oidc-provider";

const [redirect] = process.argv.slice(2);
const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://localhost:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "hub", client_secret: "a secret: with + and %", redirect_uris: [redirect] }],
    pkce: { required: () => true },
    claims: { email: ["email"], groups: ["groups"] },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@example.com`, groups: [sub] }) }),
  });
  server.on("request", provider.callback());
  console.log(`issuer ${issuer}`);
});
