// Receivers on Node's OpenSSL. Usage: picky.js MODE CERTIFICATE KEY. Each answers with the request's header lines.
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";
import process from "node:process";
import tls from "node:tls";

const [mode, certificate, key] = process.argv.slice(2);
const identity = { cert: readFileSync(certificate), key: readFileSync(key) };

function echo(request, response) {
  request.resume().on("end", () => response.end(request.rawHeaders.join(" ")));
}

// Gives a token to a client that has a certificate and no secret, with no length and no `close_notify`.
function giveToken(plain) {
  const options = { ...identity, isServer: true, requestCert: true, rejectUnauthorized: false };
  const secured = new tls.TLSSocket(plain, options).on("error", () => {});
  secured.once("data", (request) => {
    const isKnown = secured.getPeerCertificate().subject?.CN === "client" && request.includes("&client_id=hub");
    const hasSecret = /secret|authorization/i.test(request);
    const answer = isKnown && !hasSecret ? { access_token: "zztoken", token_type: "BearerToken" } : { error: "who_are_you" };
    secured.write(`HTTP/1.1 200 OK\r\n\r\n${JSON.stringify(answer)}`, () => secured.destroy());
  });
}

const servers = {
  tls13: () => https.createServer(identity, echo),
  tls12: () => https.createServer({ ...identity, maxVersion: "TLSv1.2" }, echo),
  h2: () => http2.createSecureServer(identity, echo),
  h2c: () => http2.createServer(echo),
  tokens: () => net.createServer(giveToken),
  renegotiating: () =>
    https.createServer({ ...identity, maxVersion: "TLSv1.2" }, (request, response) => {
      request.socket.renegotiate({ requestCert: true }, () => echo(request, response));
    }),
};
const server = servers[mode]();
server.listen(0, "127.0.0.1", () => process.stdout.write(`listening on ${server.address().port}\n`));
