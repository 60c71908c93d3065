// Throwaway TLS certificates.
import fs from 'node:fs'
import { run, scratchDir } from './processes.mjs'

/** A new authority and its certificate for `names`: `{ caFile, certFile, keyFile, cert, key }`. */
export async function certificates(names = ['DNS:localhost', 'IP:127.0.0.1']) {
  const dir = scratchDir('tls')
  const issue = async (...args) => {
    const common = ['req', '-x509', '-nodes', '-days', 2, '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256']
    const { code, log } = await run(['openssl', ...common, ...args], { cwd: dir })
    if (code !== 0) throw new Error(`openssl failed:\n${log}`)
  }
  await issue('-keyout', 'ca.key', '-out', 'ca.pem', '-subj', '/CN=Sidefetch test authority')
  await issue(
    ...['-keyout', 'key.pem', '-out', 'cert.pem', '-subj', '/CN=Sidefetch test', '-CA', 'ca.pem', '-CAkey', 'ca.key'],
    ...['-addext', `subjectAltName=${names}`, '-addext', 'basicConstraints=critical,CA:FALSE'],
  )
  const [caFile, certFile, keyFile] = ['ca', 'cert', 'key'].map((name) => `${dir}/${name}.pem`)
  return { caFile, certFile, keyFile, cert: fs.readFileSync(certFile), key: fs.readFileSync(keyFile) }
}
