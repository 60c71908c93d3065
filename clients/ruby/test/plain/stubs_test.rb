# frozen_string_literal: true

require "test_helper"
require "sidefetch/test_helpers"

class StubsTest < Minitest::Test
  include Sidefetch::TestHelpers

  URL = "https://api.example.com/graphql"

  def query(name, **variables) = Sidefetch.post(URL, idempotent: true, json: { query: "query #{name}", variables: })

  def test_two_queries_to_one_url_get_their_own_answers
    stub_sidefetch URL, with: { method: :post, body: /query Viewer/ }, body: "viewer"
    stub_sidefetch URL, with: { json: { query: /Repo/, variables: { id: 1, tags: [:a] } } }, body: "first"
    stub_sidefetch_failed URL, with: { json: { variables: { id: 2.. } } }
    stub_sidefetch_pending URL, with: { method: :get }

    assert_equal %w[viewer first], [query("Viewer").text, query("Repo", id: 1, tags: ["a"], more: true).text]
    assert_equal %i[failed pending], [query("Repo", id: 3).state, Sidefetch.get(URL).state]
    error = assert_raises(Sidefetch::StubTransport::NotStubbed) { query("Repo", id: 1, tags: %w[a b]) }

    assert_match(/POST #{URL} with the body .*query Repo/o, error.message)
  end

  def test_a_stub_can_match_headers
    %w[ann bob].each { |name| stub_sidefetch URL, with: { headers: { "X-User" => name } }, body: name }

    assert_equal "ann", Sidefetch.get(URL, headers: { "x-user" => "ann", accept: "a/b" }).text
  end

  def test_a_misspelt_condition_raises
    assert_raises(ArgumentError) { stub_sidefetch URL, with: { mehtod: :post } }
  end
end
