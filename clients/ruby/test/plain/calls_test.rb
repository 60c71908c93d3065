# frozen_string_literal: true

require "test_helper"
require "sidefetch/test_helpers"

class CallsTest < Minitest::Test
  include Sidefetch::TestHelpers

  URL = "https://api.example.com/a"
  MISTAKES = {
    { tll: 5 } => /unknown option :tll/, { ttl: "5" } => /ttl must/, { stale: -1 } => /stale must/,
    { timeout: Float::INFINITY } => /timeout must/, { method: :delete } => /GET, HEAD or POST/,
    { method: :post } => /idempotent: true/, { body: "x" } => /only a POST/, { headers: [] } => /a Hash/,
    { headers: { "a b" => "c" } } => /not a header name/, { headers: { a: nil } } => /header a must/,
    { headers: { a: "canary\r\nb: c" } } => /one line/, { headers: { a: "1", "A" => "2" } } => /only in case/,
    { expect: { "status" => "OK" } } => /JSON pointers/, { expect: { "/a" => 1.5 } } => %r{expect /a},
    { max_bytes: 0 } => /positive Integer/, { public_only: "yes" } => /true or false/,
    { channel: "a b" } => /channel must/, { wait: true } => /wait must/,
    { method: :post, idempotent: true, body: "\xFF" } => /UTF-8/,
    { method: :post, idempotent: true, body: "a", json: 1 } => /not both/,
    { method: :post, idempotent: true, body: "a" * 300_000 } => /KiB/
  }.freeze

  def test_the_gem_works_without_rails
    refute defined?(Rails)
    refute defined?(ActiveSupport)
  end

  def test_a_programmers_mistake_raises_at_the_call_site
    MISTAKES.each do |options, message|
      error = assert_raises(ArgumentError, options.keys.inspect) { Sidefetch.get(URL, **options) }

      assert_match message, error.message
      refute_includes error.message, "canary"
    end
    assert_raises(ArgumentError) { Sidefetch.get(5) }
    assert_raises(ArgumentError) { Sidefetch.get_many(URL) }
    assert_raises(ArgumentError) { Sidefetch.get_many([{ ttl: 5 }]) }
    assert_raises(ArgumentError) { Sidefetch.hint(nil) }
  end

  def test_a_bad_url_is_a_failed_result
    [nil, "", "tea", "javascript:alert(1)", "ftp://example.com/", "http://", "http://a b/", " \n", "#{URL}\xFF",
     "#{URL}#{'a' * 300_000}"].each do |url|
      assert_equal "invalid_request", Sidefetch.get(url).error
    end
    assert_empty sidefetch_requests
  end

  def test_every_field_reaches_the_daemon
    stub_sidefetch_pending URL
    Sidefetch.post(URI(URL), idempotent: true, json: { n: 1 }, headers: { Accept: "a/b" }, credential: :maps,
                             expect: { "/ok" => true }, max_bytes: 9, public_only: true, ttl: 0.5, stale: 2, timeout: 3,
                             channel: "page", asked_at: 7)

    assert_equal [{ "url" => URL, "method" => "POST", "idempotent" => true, "body" => '{"n":1}', "credential" => "maps",
                    "headers" => { "content-type" => "application/json", "accept" => "a/b" },
                    "expect" => { "/ok" => true }, "max_bytes" => 9, "public_only" => true, "ttl" => 0.5,
                    "stale" => 2, "timeout" => 3, "channel" => "page", "asked_at" => 7 }], sidefetch_requests
  end

  def test_get_many_keeps_its_order_and_lets_one_request_override_the_rest
    stub_sidefetch_pending(/example/)
    stub_sidefetch URL, json: 1, stale: true
    results = Sidefetch.get_many([{ url: "#{URL}/b", ttl: 1, channel: nil }, "tea", URL], ttl: 9)

    assert_equal %i[pending failed stale], results.map(&:state)
    assert_equal([[1, false], [9, true]], sidefetch_requests.map { |sent| [sent["ttl"], sent.key?("channel")] })
  end

  def test_text_is_decoded_by_the_declared_charset
    latin = "Köln".encode("ISO-8859-1").b
    [["text/plain; charset=\"ISO-8859-1\"", latin], ["text/plain; charset=latin1", latin], %w[text/plain Köln],
     ["text/xml", "<?xml version='1.0' encoding='ISO-8859-1'?>".b + latin], ["text/plain; charset=nonesuch", "Köln"],
     ["text/html", "<html><meta charset=windows-1252>".b + latin],
     ["text/plain", "\uFEFFKöln".encode("UTF-16LE")]].each do |type, body|
      stub_sidefetch URL, body:, headers: { "Content-Type" => type }

      assert_match(/(\A|>)Köln\z/, Sidefetch.get(URL).text, type)
      assert_equal body.b, Sidefetch.get(URL).bytes
    end
    stub_sidefetch URL, body: latin

    assert_equal "K\uFFFDln", Sidefetch.get(URL).text
  end

  def test_a_missing_body_raises_and_an_error_body_can_be_read
    stub_sidefetch_pending URL
    assert_raises(Sidefetch::NoAnswer) { Sidefetch.get(URL).json }
    stub_sidefetch_failed URL
    assert_raises(Sidefetch::NoAnswer) { Sidefetch.get(URL).text }
    stub_sidefetch URL, status: 404, json: { why: "gone" }

    assert_equal({ why: "gone" }, Sidefetch.get(URL).json(symbolize_names: true))
    assert_equal '{"state":"failed","error":"http_status"}', Sidefetch.get(URL).to_json
  end

  def test_a_ticket_resumes_the_wait_and_a_bad_one_starts_another
    stub_sidefetch_pending URL
    with_config(token_secret: "test") do
      first = Sidefetch.get(URL).as_json

      assert_equal first["channel"], Sidefetch.get(URL, ticket: first["ticket"]).as_json["channel"]
      assert_equal 1, sidefetch_requests.size
      [first["ticket"].reverse, "", "AAAA", "\xFF", ["a"]].each do |ticket|
        refute_equal first["channel"], Sidefetch.get(URL, ticket:).as_json["channel"]
      end
    end
  end

  def test_a_url_that_is_not_stubbed_fails_the_test
    assert_raises(Sidefetch::StubTransport::NotStubbed) { Sidefetch.get(URL) }
  end
end
