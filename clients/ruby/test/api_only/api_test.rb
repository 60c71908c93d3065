# frozen_string_literal: true

require "rails_helper"

TestApp.config.api_only = true

class ApplicationController < ActionController::API
  def show
    render json: Sidefetch.get_many(%w[https://example.com/a https://example.com/b], ticket: params[:ticket])
  end
end

TestApp.initialize!
TestApp.routes.draw { root "application#show" }

class ApiTest < ActionDispatch::IntegrationTest
  include Sidefetch::TestHelpers

  test "an api_only app hands out tickets, on one channel a request and with no cookie" do
    stub_sidefetch_pending(/example/)
    get "/"
    first, second = response.parsed_body
    get "/", params: { ticket: first["ticket"] }

    assert_equal %w[state channel ticket connection], first.keys
    assert_equal [first["channel"]], [second, *response.parsed_body].pluck("channel").uniq
    assert_equal 2, sidefetch_requests.size
    assert_nil response.headers["Set-Cookie"]
  end
end
