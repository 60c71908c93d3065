# frozen_string_literal: true

class OrdersController < ApplicationController
  def index; end
end
